"""Takes one measurement in one new process."""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import python_main
from inputs import write_inputs
from plan import LEARNING_RATE, Contender, Workload
from terminal import Terminal

ROOT = Path(__file__).resolve().parents[1]
PROGRAM = ROOT / "build/dev/bench/bench"

PYTHON_IMPORTS = ["measure", "lightning_loops", "torch._dynamo"]
FORK_SERVER = multiprocessing.get_context("forkserver")
FORK_SERVER.set_forkserver_preload(PYTHON_IMPORTS)


@dataclass(frozen=True)
class Measurement:
    step_seconds: float
    loss: float
    # A fork has skipped the imports and lacks their pages, so it has neither of these.
    start_seconds: float | None  # From the start of the process to the end of the first step.
    peak_mb: float | None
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
    imports = f"import {', '.join(PYTHON_IMPORTS)}"
    subprocess.run([sys.executable, "-c", imports], cwd=Path(__file__).parent, check=True)


def step_seconds(workload: Workload, result: dict[str, Any]) -> float:
    step: float = (result["last_step_at"] - result["warm_at"]) / workload.timed_steps
    if workload.timed_steps >= workload.steps_per_epoch:
        return step
    # No epoch ended among the timed steps. The end of the run does the same work, a checkpoint
    # above all, so each step bears its share of that.
    closing: float = result["ended_at"] - result["last_step_at"] - step
    return step + max(closing, 0) / workload.steps_per_epoch


def run_process(contender: Contender, folder: Path, fork: bool) -> None:
    terminal = Terminal()
    if fork:
        arguments = folder, os.ttyname(terminal.descriptor)
        process = FORK_SERVER.Process(target=python_main.main_after_fork, args=arguments)
        process.start()
        process.join()
        status = process.exitcode
    else:
        command = [sys.executable, python_main.__file__] if contender.in_python else [str(PROGRAM)]
        status = subprocess.call(
            command, cwd=folder, stdout=terminal.descriptor, stderr=terminal.descriptor
        )
    output = terminal.close()
    if status != 0:
        sys.exit(f"{output}\n{contender.name} failed with status {status}")


class Track:
    """A workload with its inputs on disk, ready for any contender."""

    def __init__(self, workload: Workload, scratch: Path, fashion_folder: Path) -> None:
        self.workload = workload
        self.data = Path(tempfile.mkdtemp(dir=scratch))
        self.untrained_loss = write_inputs(workload, self.data, fashion_folder)

    def write_order(self) -> None:
        """Has Fulgur write its shuffled order down, for the other loops to follow."""
        writer = Contender("order", "", "write_order")
        run_process(writer, self._new_job(writer), fork=False)

    def measure(self, contender: Contender, fork: bool = False) -> Measurement:
        folder = self._new_job(contender)
        started_at = time.monotonic()
        run_process(contender, folder, fork)
        result = json.loads((folder / "result.json").read_text())
        if result["steps"] != self.workload.total_steps:
            sys.exit(
                f"{contender.name} took {result['steps']} of {self.workload.total_steps} steps"
            )
        return Measurement(
            step_seconds=step_seconds(self.workload, result),
            loss=result["loss"],
            start_seconds=None if fork else result["second_step_at"] - started_at,
            peak_mb=None if fork else result["peak_mb"],
            resident_mb=result.get("resident_mb", []),
        )

    def _new_job(self, contender: Contender) -> Path:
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
