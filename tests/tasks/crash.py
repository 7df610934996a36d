"""Kills a job that saves every step at random moments, and compares it with an unkilled one."""

import argparse
import random
import signal
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BUILD = Path(__file__).resolve().parents[2] / "build"
RUN = Path("fulgur_logs/version_0")
LAST = RUN / "checkpoints/last.ckpt"


def command(root, kills, seed):
    settings = {"save_every": 1, "epochs": kills, "accumulate": 2, "samples": 90, "workers": 1}
    return [
        BUILD / "dev/tests/run_job",
        root,
        f"seed={seed}",
        *(f"{k}={v}" for k, v in settings.items()),
    ]


def finish(root, kills, seed):
    outcome = subprocess.run(command(root, kills, seed), capture_output=True, check=True).stdout
    saved = (root / LAST).read_bytes()
    files = sorted(path.name for path in (root / LAST).parent.iterdir())
    tensors = saved[8 + struct.unpack_from("<Q", saved)[0] :]
    return {
        "outcome": outcome,
        "tensors": tensors,
        "files": files,
        "log": (root / RUN / "metrics.csv").read_bytes(),
    }


def kill_once(root, kills, attempt, chance):
    """Returns whether the kill came in the middle of a save."""
    # Any seed will do once there is a checkpoint, and before that it must be the reference's.
    job = subprocess.Popen(command(root, kills, attempt), stderr=subprocess.PIPE, text=True)
    first_line = job.stderr.readline()
    while not (root / LAST).exists() and job.poll() is None:
        time.sleep(0.001)
    time.sleep(chance.uniform(0, 0.05))
    job.kill()
    said = first_line + job.communicate()[1]
    if (
        job.returncode != -signal.SIGKILL
        or "Warning" in said
        or (attempt > 0 and "Resuming" not in said)
    ):
        sys.exit(f"attempt {attempt} ended with status {job.returncode}:\n{said}")
    return any((root / LAST).parent.glob(".*.fulgur-draft"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    kills = parser.parse_args().kills
    chance = random.Random(0)
    with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
        killed, whole = Path(scratch, "killed"), Path(scratch, "whole")
        mid_save = sum(kill_once(killed, kills, attempt, chance) for attempt in range(kills))
        actual, expected = finish(killed, kills, seed=kills), finish(whole, kills, seed=0)
    if different := [name for name in expected if actual[name] != expected[name]]:
        sys.exit(f"after {kills} kills, these differ: {', '.join(different)}")
    print(f"{kills} kills, {mid_save} of them during a save: the same bits, log and files.")


if __name__ == "__main__":
    main()
