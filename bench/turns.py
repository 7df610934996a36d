"""Lets processes take short turns on the machine, so that they all meet the same noise.

A shared machine's speed drifts by tens of percent from one second to the next, which drowns the
differences between runs that come one after another. Here each process starts and warms up alone.
Then all are stopped, and are woken in rounds; each has a clock that runs only during its turns.
"""

import contextlib
import os
import select
import signal
import subprocess
import time
from pathlib import Path

from terminal import Terminal

# Short beside the drift. Each turn refills the caches and finds a progress bar due, so any shorter
# would burden the fastest contenders with more redraws than a user gets.
SHORTEST_TURN_SECONDS = 0.1


class Process:
    """A contender with its ranks. Once warm, it writes its step time to the pipe `warm`."""

    def __init__(self, command: list[str], folder: Path) -> None:
        os.mkfifo(folder / "warm")
        self._warm = os.open(folder / "warm", os.O_RDWR)
        self._pauses: list[tuple[float, float]] = []
        self._paused_at = 0.0
        self._terminal = Terminal()
        output = self._terminal.descriptor
        self.started_at = time.monotonic()
        self._process = subprocess.Popen(
            command, cwd=folder, stdout=output, stderr=output, process_group=0
        )

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def warm_up(self) -> float:
        """Leaves the process stopped, and returns a first estimate of its step time."""
        while not select.select([self._warm], [], [], 0.5)[0]:
            if not self.is_alive():
                return 0
        self._pause()
        return float(os.read(self._warm, 4096).split()[0])

    def run_for(self, seconds: float) -> None:
        self.resume()
        time.sleep(seconds)
        self._pause()

    def resume(self) -> None:
        self._pauses.append((self._paused_at, time.monotonic()))
        self._send(signal.SIGCONT)

    def own_time(self, moment: float) -> float:
        """A moment of the shared clock on the process's own."""
        return moment - sum(
            min(end, moment) - begin for begin, end in self._pauses if begin < moment
        )

    def finish(self) -> None:
        status = self._process.wait()
        output = self._terminal.close()
        os.close(self._warm)
        if status != 0:
            raise SystemExit(f"{output}\nA contender failed with status {status}.")

    def kill(self) -> None:
        if self.is_alive():
            self._send(signal.SIGKILL)

    def _pause(self) -> None:
        self._send(signal.SIGSTOP)
        self._paused_at = time.monotonic()

    def _send(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)


def take_turns(durations: dict[Process, float]) -> None:
    """Runs all to their ends. Turns are in proportion to the expected durations, so all finish
    at about the same time."""
    shortest = max(min(durations.values()), SHORTEST_TURN_SECONDS)
    while len(alive := [each for each in durations if each.is_alive()]) > 1:
        for process in alive:
            process.run_for(SHORTEST_TURN_SECONDS * max(durations[process] / shortest, 1))
    # Also wakes the further ranks of those that have ended.
    for process in durations:
        process.resume()
    for process in durations:
        process.finish()
