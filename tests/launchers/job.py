"""The job that every launcher runs, and the processes that run it."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MPICH = ROOT / ".pixi/envs/mpich/bin/mpiexec"
# Long enough to be interrupted from outside.
LONG = "epochs=100"
# Rank 1 stops itself after step 9, unless it has resumed.
FREEZE = ["stop=6", "stop_at=9", "stop_rank=1", "stop_once=1"]


def job(root, *settings):
    program = ROOT / "build/dev/tests/run_job"
    return [str(program), str(root), "samples=41", "save_every=2", *settings]


class Process:
    """A command in a session of its own, whose output can be read while it runs."""

    def __init__(self, command, environment, files):
        self.files = files
        self.popen = subprocess.Popen(
            [str(word) for word in command],
            env=os.environ | environment,
            stdin=subprocess.DEVNULL,
            stdout=files[0],
            stderr=files[1],
            start_new_session=True,
        )

    @property
    def out(self):
        return Path(self.files[0].name).read_text()

    @property
    def err(self):
        return Path(self.files[1].name).read_text()

    def has_ended(self):
        return self.popen.poll() is not None

    def wait(self):
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.popen.wait(180)
        assert self.popen.returncode is not None, f"{self.popen.args} hangs:\n{self.err}"
        return self.popen.returncode

    def succeed(self):
        assert self.wait() == 0, f"{self.popen.args} failed:\n{self.out}{self.err}"
        return self

    def kill(self):
        """With all that it has started, as when its machine is lost."""
        if not self.has_ended():
            for pid in family_of(self.popen.pid):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        self.popen.wait()


def family_of(pid):
    family = [pid]
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            for child in children.read_text().split():
                family += family_of(int(child))
    return family


@contextlib.contextmanager
def start(*command, **environment):
    with tempfile.NamedTemporaryFile() as out, tempfile.NamedTemporaryFile() as err:
        process = Process(command, environment, (out, err))
        try:
            yield process
        finally:
            process.kill()


def run(*command, **environment):
    with start(*command, **environment) as process:
        return process.succeed().out


def wait_until(condition, what, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.1)


def wait_for_checkpoint(root):
    wait_until(lambda: any(root.glob("**/last.ckpt")), f"a checkpoint in {root}")
