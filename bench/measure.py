"""Takes measurements, each in a new process."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from inputs import write_inputs
from plan import LEARNING_RATE, Contender, Workload
from turns import Process, take_turns

ROOT = Path(__file__).resolve().parents[1]
PROGRAM = ROOT / "build/dev/bench/bench"
PYTHON_PROGRAM = ROOT / "bench/python_main.py"


@dataclass(frozen=True)
class Measurement:
    step_seconds: float
    loss: float
    start_seconds: float  # From the start of the process to the end of the first step.
    peak_mb: float
    resident_mb: list[float]  # After each tenth of the steps, in C++ only.


Results = dict[Workload, dict[Contender, list[Measurement]]]


def set_environment(threads: int) -> None:
    """For all processes that are started from here on."""
    os.environ.update(OMP_NUM_THREADS=str(threads), MKL_NUM_THREADS=str(threads))
    os.environ["TERM"] = "xterm-256color"
    # Python's start-up must not include compiling its modules, whatever the caller's settings.
    os.environ["PYTHONPYCACHEPREFIX"] = str(ROOT / "build/pycache")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def warm_up_python() -> None:
    """Imports everything once, which leaves it compiled and in the page cache."""
    imports = "import python_main, lightning_loops, torch._dynamo"
    subprocess.run([sys.executable, "-c", imports], cwd=Path(__file__).parent, check=True)


def step_seconds(workload: Workload, result: dict[str, Any]) -> float:
    step: float = (result["last_step_at"] - result["warm_at"]) / workload.timed_steps
    if workload.timed_steps >= workload.steps_per_epoch:
        return step
    # No epoch ended among the timed steps. The end of the run does the same work, a checkpoint
    # above all, so each step bears its share of that.
    closing: float = result["ended_at"] - result["last_step_at"] - step
    return step + max(closing, 0) / workload.steps_per_epoch


class Track:
    """A workload with its inputs on disk, ready for any contender."""

    def __init__(self, workload: Workload, scratch: Path, fashion_folder: Path) -> None:
        self.workload = workload
        self.data = Path(tempfile.mkdtemp(dir=scratch))
        self.untrained_loss = write_inputs(workload, self.data, fashion_folder)

    def write_order(self) -> None:
        """Has Fulgur write its shuffled order down, for the other loops to follow."""
        folder = self.new_job(Contender("order", "", "write_order"))
        subprocess.run([PROGRAM], cwd=folder, check=True)

    def new_job(self, contender: Contender) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.data))
        job = {
            "loop": contender.loop,
            "channels_last": contender.channels_last_for(self.workload),
            "workload": self.workload.name,
            "devices": contender.devices,
            "data": str(self.data),
            "batch_size": self.workload.batch_size,
            "learning_rate": LEARNING_RATE,
            "warm_up_steps": self.workload.warm_up_steps,
            "total_steps": self.workload.total_steps,
        }
        (folder / "job.json").write_text(json.dumps(job))
        return folder


def read_result(workload: Workload, folder: Path, process: Process) -> Measurement:
    result = json.loads((folder / "result.json").read_text())
    if result["steps"] != workload.total_steps:
        sys.exit(f"a contender took {result['steps']} of {workload.total_steps} steps")
    result |= {name: process.own_time(at) for name, at in result.items() if name.endswith("_at")}
    return Measurement(
        step_seconds=step_seconds(workload, result),
        loss=result["loss"],
        start_seconds=result["second_step_at"] - process.started_at,
        peak_mb=result["peak_mb"],
        resident_mb=result.get("resident_mb", []),
    )


def measure_together(entries: list[tuple[Track, Contender]]) -> list[Measurement]:
    durations: dict[Process, float] = {}
    folders = [track.new_job(contender) for track, contender in entries]
    with contextlib.ExitStack() as clean_up:
        for (track, contender), folder in zip(entries, folders, strict=True):
            command = (
                [sys.executable, str(PYTHON_PROGRAM)] if contender.in_python else [str(PROGRAM)]
            )
            process = Process(command, folder)
            clean_up.callback(process.kill)
            durations[process] = process.warm_up() * track.workload.timed_steps
        take_turns(durations)
    return [
        read_result(track.workload, folder, process)
        for (track, _), folder, process in zip(entries, folders, durations, strict=True)
    ]
