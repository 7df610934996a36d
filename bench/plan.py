"""What is measured, and the targets."""

from dataclasses import dataclass, replace

THREADS = 2
LEARNING_RATE = 1e-3
# All contenders see the same batches, so only rounding sets their final losses apart.
LOSS_TOLERANCE = 0.02

MOST_OWN_COST_SECONDS = 5e-6
MOST_OWN_COST_SHARE = 0.03
MOST_START_SHARE = 0.2
MOST_MEMORY_GROWTH_MB = 1.0
LEAST_TWO_RANK_SPEEDUP = 1.6
MOST_SAVING_STALL = 2.0


@dataclass(frozen=True)
class Workload:
    name: str
    rows: int
    batch_size: int
    warm_up_steps: int
    timed_steps: int  # Whole epochs, or less than one.
    target_over_lightning: float | None = None
    target_over_tutorial: float | None = None

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.rows // self.batch_size)

    @property
    def total_steps(self) -> int:
        """The beginning of one more step ends the timed ones."""
        return self.warm_up_steps + self.timed_steps + 1

    def shortened(self) -> "Workload":
        timed = min(self.timed_steps, self.steps_per_epoch) // 8
        return replace(self, warm_up_steps=3, timed_steps=max(timed, 2))


WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("trivial", 60_000, 32, 200, 12 * 1875),
        Workload("tiny", 60_000, 32, 100, 1875, 10, 2),
        Workload("mlp", 60_000, 64, 50, 938, 5, 1.5),
        Workload("cnn", 60_000, 64, 8, 60, 2, 1.5),
        Workload("gpt", 16_000, 16, 3, 15, 1.2, 1.1),
    ]
}


@dataclass(frozen=True)
class Contender:
    name: str
    title: str
    loop: str
    in_python: bool = False
    channels_last: bool = False
    devices: int = 1

    def runs(self, workload: Workload) -> bool:
        if workload.name == "trivial":
            return self.name in ("fulgur", "tuned")
        return self.name != "fulgur-contiguous" or workload.name == "cnn"

    def title_for(self, workload: Workload) -> str:
        return self.title + (", channels-last" if self.channels_last_for(workload) else "")

    def channels_last_for(self, workload: Workload) -> bool:
        return self.channels_last and workload.name == "cnn"


CONTENDERS = {
    contender.name: contender
    for contender in [
        Contender("fulgur", "Fulgur", "fulgur", channels_last=True),
        Contender("fulgur-contiguous", "Fulgur", "fulgur"),
        Contender("tuned", "Hand-tuned LibTorch", "tuned", channels_last=True),
        Contender("tutorial", "LibTorch tutorial loop", "tutorial"),
        Contender("pytorch", "PyTorch loop", "pytorch", in_python=True),
        Contender(
            "lightning-fastest",
            "Lightning at its fastest",
            "barebones",
            in_python=True,
            channels_last=True,
        ),
        Contender("lightning", "Lightning's defaults", "lightning", in_python=True),
    ]
}
KERNELS = Contender("kernels", "Kernels alone", "kernels", channels_last=True)
TWO_RANKS = Contender("fulgur-2", "Fulgur, 2 ranks", "fulgur", channels_last=True, devices=2)
LIGHTNING_DDP = Contender(
    "lightning-2",
    "Lightning's DDP, 2 ranks",
    "lightning",
    in_python=True,
    channels_last=True,
    devices=2,
)
