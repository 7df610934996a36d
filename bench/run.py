"""Times Fulgur against hand-written loops and Lightning, and prints the results as Markdown.

Every measurement is a new process that writes to a terminal, and the contenders of a workload take
short turns. All start from the same weights and get the same batches: Fulgur shuffles, and the
others are given its order for free. The run fails if their final losses disagree; a missed target
is only reported.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import chart
import plan
import saving_stall
from inputs import DEBIAN_FASHION_MNIST
from measure import ROOT, Results, Track, measure_together, set_environment, warm_up_python
from plan import CONTENDERS, KERNELS, WORKLOADS, Contender, Workload
from tables import duration, peak, print_comparison, print_table, ratio, spread, step, verdict

FULGUR = CONTENDERS["fulgur"]


@dataclass(frozen=True)
class Settings:
    workloads: list[Workload]
    contenders: list[Contender]
    repeats: int
    threads: int
    quick: bool
    make_track: Callable[[Workload], Track]

    def fit_to_publish(self) -> bool:
        everything = [*WORKLOADS.values()], [*CONTENDERS.values()], plan.THREADS
        return (self.workloads, self.contenders, self.threads) == everything and self.repeats >= 5


def race(heats: list[list[tuple[Track, Contender]]], repeats: int) -> Results:
    """The entries of one heat are measured together."""
    results: Results = {}
    for repeat in range(repeats):
        for heat in filter(None, heats):
            # Every other repeat runs backwards, so that the order favours nobody.
            entries = heat[::-1] if repeat % 2 else heat
            for (track, who), run in zip(entries, measure_together(entries), strict=True):
                results.setdefault(track.workload, {}).setdefault(who, []).append(run)
                progress = f"[{repeat + 1}/{repeats}] {track.workload.name}, {who.name}"
                print(f"{progress}: {duration(run.step_seconds)}", file=sys.stderr)
    return results


def prepare(settings: Settings) -> list[Track]:
    tracks = [settings.make_track(workload) for workload in settings.workloads]
    for track in tracks:
        track.write_order()
    return tracks


def check_losses(track: Track, results: Results) -> None:
    losses = [(who, run.loss) for who, runs in results[track.workload].items() for run in runs]
    name, middle = track.workload.name, median(loss for _, loss in losses)
    for contender, loss in losses:
        if not abs(loss / middle - 1) <= plan.LOSS_TOLERANCE:
            sys.exit(f"{name}: {contender.name} ended at a loss of {loss}, the rest at {middle}")
    if track.untrained_loss <= middle * (1 + plan.LOSS_TOLERANCE):
        sys.exit(f"{name}: training changed the loss too little for its agreement to mean much")


def compare(settings: Settings) -> None:
    """All contenders on all workloads."""
    tracks = prepare(settings)
    heats = [
        [(each, who) for who in settings.contenders if who.runs(each.workload)] for each in tracks
    ]
    if not any(heats):
        sys.exit("none of these contenders runs any of these workloads")
    if any(who.in_python for who in settings.contenders):
        warm_up_python()
    results = race(heats, settings.repeats)
    print_comparison(results)
    for track in tracks:
        if track.workload in results:
            check_losses(track, results)
    print(f"Final losses agree within {plan.LOSS_TOLERANCE:.0%}.")

    path = ROOT / ("docs/speed.svg" if settings.fit_to_publish() else "build/speed.svg")
    path.write_text(chart.draw(results, settings.threads), encoding="utf-8")
    print(f"The chart is in {path.relative_to(ROOT)}.")


def kernels(settings: Settings) -> None:
    """Fulgur's step against the time of its kernels alone."""
    heats = [[(track, FULGUR), (track, KERNELS)] for track in prepare(settings)]
    rows = []
    for workload, runs in race(heats, settings.repeats).items():
        cells = [f"{duration(step(runs[who]))} | {spread(runs[who])}" for who in (FULGUR, KERNELS)]
        rows.append([workload.name, *cells, f"{ratio(runs[FULGUR], runs[KERNELS]):.2f}"])
    print_table(["Workload", "Fulgur's step", "Spread", "Kernels alone", "Spread", "Ratio"], rows)


def memory(settings: Settings) -> None:
    """Fulgur's resident memory over a million steps of the trivial workload."""
    steps = 20_000 if settings.quick else 1_000_000
    workload = replace(WORKLOADS["trivial"], warm_up_steps=0, timed_steps=steps - 1)
    sizes = measure_together([(settings.make_track(workload), FULGUR)])[0].resident_mb
    rows = [[f"{steps * tenth // 10:,}", f"{size:.2f} MB"] for tenth, size in enumerate(sizes, 1)]
    print_table(["Steps", "Resident memory"], rows)
    growth, most = max(sizes) - sizes[0], plan.MOST_MEMORY_GROWTH_MB
    print(f"Growth: {growth:.2f} MB; at most {most:g} MB: {verdict(growth <= most)}.")


def scaling(settings: Settings) -> None:
    """An epoch of the tiny workload in Fulgur, on its rows and on ten times as many."""
    tiny = WORKLOADS["tiny"]
    sizes = [replace(tiny, rows=tiny.rows // (10 if settings.quick else 1) * n) for n in (1, 10)]
    sizes = [replace(size, timed_steps=size.steps_per_epoch) for size in sizes]
    tracks = [settings.make_track(size) for size in sizes]
    results = race([[(track, FULGUR) for track in tracks]], settings.repeats)
    rows, epochs = [], []
    for track in tracks:
        runs = results[track.workload][FULGUR]
        epochs.append(step(runs) * track.workload.steps_per_epoch)
        data = sum((track.data / name).stat().st_size for name in ("x", "y")) / 1e6
        timing = [duration(epochs[-1]), spread(runs)]
        rows.append([f"{track.workload.rows:,}", f"{data:.0f} MB", *timing, f"{peak(runs):.0f} MB"])
    print_table(["Rows", "Data", "Epoch", "Spread", "Peak memory"], rows)
    small, large = (results[size][FULGUR] for size in sizes)
    # Time in exact proportion is the best there is, so only an excess beyond the noise is a miss.
    in_step = min(run.step_seconds for run in large) <= max(run.step_seconds for run in small)
    growth = 10 * ratio(large, small)
    print(f"Time grew {growth:.2f}x; at most 10x within the spread: {verdict(in_step)}.")
    growth = peak(large) / peak(small)
    print(f"Peak memory grew {growth:.2f}x; at most 10x: {verdict(growth <= 10)}.")


def loopback_bytes() -> int:
    return int(Path("/proc/net/dev").read_text().split("lo:")[1].split()[0])


def bytes_a_step(track: Track) -> float:
    """What one of two ranks sends: the difference between two runs, so without the set-up."""
    totals = []
    for steps in (10, 30):
        track.workload = replace(track.workload, timed_steps=steps)
        before = loopback_bytes()
        measure_together([(track, plan.TWO_RANKS)])
        totals.append(loopback_bytes() - before)
    return (totals[1] - totals[0]) / 20 / 2


def ranks(settings: Settings) -> None:
    """The cnn workload on two ranks of one thread, against one rank and Lightning's DDP."""
    set_environment(threads=1)
    track = settings.make_track(WORKLOADS["cnn"])
    track.write_order()
    warm_up_python()
    contenders = [FULGUR, plan.TWO_RANKS, plan.LIGHTNING_DDP]
    runs = race([[(track, who) for who in contenders]], settings.repeats)[track.workload]
    speedups = [who.devices * ratio(runs[FULGUR], runs[who]) for who in contenders]
    rows = [
        [who.title, duration(step(runs[who])), spread(runs[who]), f"{speedup:.2f}"]
        for who, speedup in zip(contenders, speedups, strict=True)
    ]
    print_table(["Contender", "Step", "Spread", "Samples a second, over one rank's"], rows)
    least = plan.LEAST_TWO_RANK_SPEEDUP
    print(f"At least {least}x one rank: {verdict(speedups[1] >= least)}.")
    print(f"Faster than Lightning's DDP: {verdict(speedups[1] > speedups[2])}.")
    print(f"Each rank sends {bytes_a_step(track) / 1e6:.3f} MB a step, with TCP's headers.")


def saving(settings: Settings) -> None:
    """How long saving 100 M parameters with Adam stalls training, and what loading takes."""
    saving_stall.measure(settings.repeats)


MODES = {mode.__name__: mode for mode in (compare, kernels, memory, scaling, ranks, saving)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="modes:\n" + "\n".join(f"  {name:9}{mode.__doc__}" for name, mode in MODES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("mode", nargs="?", choices=MODES, default="compare")
    parser.add_argument("--repeats", type=int, help="5, or 1 with --quick")
    parser.add_argument("--threads", type=int, default=plan.THREADS)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--quick", action="store_true", help="few steps: a trial, not a result")
    parser.add_argument(
        "--fashion-mnist", type=Path, default=DEBIAN_FASHION_MNIST, metavar="FOLDER"
    )
    arguments = parser.parse_args()
    if arguments.threads < 1 or (arguments.repeats is not None and arguments.repeats < 1):
        parser.error("--repeats and --threads must be at least 1")

    set_environment(arguments.threads)
    workloads = [each for name, each in WORKLOADS.items() if name in arguments.workloads]
    # Not in the system's temporary folder, which may be memory: checkpoints go to a real disk.
    with tempfile.TemporaryDirectory(dir=ROOT / "build", prefix="bench-") as scratch:
        settings = Settings(
            workloads=[each.shortened() for each in workloads] if arguments.quick else workloads,
            contenders=[each for name, each in CONTENDERS.items() if name in arguments.contenders],
            repeats=arguments.repeats or (1 if arguments.quick else 5),
            threads=arguments.threads,
            quick=arguments.quick,
            make_track=lambda workload: Track(workload, Path(scratch), arguments.fashion_mnist),
        )
        MODES[arguments.mode](settings)


if __name__ == "__main__":
    main()
