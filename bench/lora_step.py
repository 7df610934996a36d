"""The inputs and the report of the LoRA benchmark, which trains the model of examples/lora."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
from measure import PEFT_PYTHON, ROOT, Measurement, Track, command_for
from plan import LORA_CONTENDERS, LORA_LOSS_TOLERANCE, Contender
from tables import duration, peak, print_table, ratio, ratio_and_range, spread, start, step, verdict
from tensor_file import write_array

FULGUR, *RIVALS = LORA_CONTENDERS
PROBE_ROWS = 8


class LoraTrack(Track):
    def prepare(self, fashion_folder: Path) -> None:
        if not PEFT_PYTHON.exists():
            install = [os.environ["PIXI_EXE"], "install", "--environment", "transformers"]
            subprocess.run(install, cwd=ROOT, check=True)
        script = ROOT / "examples/lora/prepare.py"
        subprocess.run([PEFT_PYTHON, script, "--out", self.data], check=True, stdout=sys.stderr)
        subprocess.run([PEFT_PYTHON, "-c", "import peft_main"], cwd=ROOT / "bench", check=True)
        rows = np.random.default_rng(0).permutation(np.load(self.data / "tokens.npy"))
        write_array(self.data / "probe", rows[:PROBE_ROWS])
        write_array(self.data / "train", rows[PROBE_ROWS:][: self.workload.rows])
        # Fulgur saves its first adapters, for the others to load.
        self.write_job(replace(FULGUR, loop="prepare"), self.data)
        subprocess.run(command_for(FULGUR), cwd=self.data, check=True)


def report(track: Track, results: dict[Contender, list[Measurement]]) -> None:
    fulgur = results[FULGUR]
    header = ["Contender", "Step", "Spread", "Time / Fulgur's", "To first step", "Peak memory"]
    rows = [
        [
            who.title,
            duration(step(runs)),
            spread(runs),
            ratio_and_range(runs, fulgur),
            f"{start(runs):.1f} s",
            f"{peak(runs):.0f} MB",
            f"{median(run.loss for run in runs):.5f}",
        ]
        for who, runs in results.items()
    ]
    print_table([*header, "Final loss"], rows)
    faster = all(ratio(results[who], fulgur) > 1 for who in RIVALS)
    print(f"Faster than Lightning with PEFT: {verdict(faster)}.")
    print(f"Fulgur replayed {fulgur[0].replayed_share:.0%} of its steps, the warm-up included.")

    losses = [run.loss for runs in results.values() for run in runs]
    if not all(abs(loss / fulgur[0].loss - 1) <= LORA_LOSS_TOLERANCE for loss in losses):
        sys.exit(f"The final losses disagree: {losses}")
    if track.untrained_loss <= max(losses) * (1 + 5 * LORA_LOSS_TOLERANCE):
        sys.exit("Training changed the loss too little for its agreement to mean much.")
    print(f"Final losses agree within {LORA_LOSS_TOLERANCE:.1%}, from {track.untrained_loss:.5f}.")
