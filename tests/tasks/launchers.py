"""Runs one job under torchrun, under mpirun and, as root, across two network namespaces."""

import contextlib
import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path

JOB = str(Path(__file__).resolve().parents[2] / "build/dev/tests/run_job")
SETTINGS = ["samples=41", "save_every=2"]
ADDRESSES = ["10.213.0.1", "10.213.0.2"]


def run(root, *launcher, extra=()):
    result = subprocess.run(
        [*launcher, JOB, root, *SETTINGS, *extra],
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    return result


def torchrun(*options):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    meeting = ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}", "--local-addr=127.0.0.1"]
    return ["torchrun", "--nproc-per-node=2", *meeting, *options, "--no-python"]


def ip(*words):
    subprocess.run(["ip", *words], check=True)


@contextlib.contextmanager
def two_machines():
    """Namespaces that reach each other and nothing else."""
    names = [f"fulgur-{os.getpid()}-{i}" for i in range(2)]
    with contextlib.ExitStack() as stack:
        for name in names:
            ip("netns", "add", name)
            stack.callback(ip, "netns", "delete", name)
        ip("-n", names[0], "link", "add", "wire", "type", "veth", "peer", "wire", "netns", names[1])
        for name, address in zip(names, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", "wire")
            ip("-n", name, "link", "set", "wire", "up")
            ip("-n", name, "link", "set", "lo", "up")
        yield names


def start_on(machines, root, *extra):
    place = {"WORLD_SIZE": "2", "MASTER_ADDR": ADDRESSES[0], "MASTER_PORT": "29500"}
    return [
        subprocess.Popen(
            ["ip", "netns", "exec", name, JOB, root, *SETTINGS, *extra],
            env=os.environ | place | {"RANK": str(rank)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank, name in enumerate(machines)
    ]


def check_namespaces(scratch, expected):
    with two_machines() as machines:
        results = [rank.communicate(timeout=120) for rank in start_on(machines, scratch / "apart")]
        assert results[0][0] == expected, results
        print("two namespaces: the same bits")

        ranks = start_on(machines, scratch / "cut", "epochs=100000", "timeout=5")
        try:
            while not any((scratch / "cut").glob("**/last.ckpt")):
                assert ranks[0].poll() is None
                time.sleep(0.1)
            ip("-n", machines[1], "link", "set", "wire", "down")
            cut_at = time.monotonic()
            errors = [rank.communicate(timeout=60)[1] for rank in ranks]
        finally:
            for rank in ranks:
                rank.kill()
        assert (
            all(rank.returncode > 0 for rank in ranks) and "the job is ending: rank 1" in errors[0]
        ), errors
        print(f"one cut off, time-out 5 s: both ended within {time.monotonic() - cut_at:.1f} s")
        print(f"  {errors[0].splitlines()[-1]}")


def main():
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        expected = run(scratch / "own", extra=["devices=2"]).stdout
        assert expected.startswith("step 18\n")
        assert run(scratch / "torchrun", *torchrun()).stdout == expected
        print("torchrun: the same bits as devices = 2")

        mpirun = ["mpirun", "-n", "2", "--allow-run-as-root", "--oversubscribe"]
        assert run(scratch / "mpirun", *mpirun).stdout == expected
        print("mpirun: the same bits")

        kill = ["stop=4", "signal=9", "stop_at=9", "stop_rank=1", "stop_once=1"]
        restarted = run(scratch / "restart", *torchrun("--max-restarts=1"), extra=kill)
        assert restarted.stdout == expected and "Resuming at step" in restarted.stderr
        print("torchrun --max-restarts, with a rank killed: the same bits")
        check_namespaces(scratch, expected)


if __name__ == "__main__":
    main()
