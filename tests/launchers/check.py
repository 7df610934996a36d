"""Usage: check.py [NAME...]. Compares one job's bits under real launchers. Needs root."""

import functools
import shlex
import sys
import tempfile
import time
from pathlib import Path

from job import FREEZE, LONG, MPICH, job, run, start, wait_for_checkpoint, wait_until
from machines import two_machines
from slurm import cluster

KILL = ["stop=4", "signal=9", "stop_at=9", "stop_rank=1", "stop_once=1"]


@functools.cache
def expected(*settings, ranks=2):
    with tempfile.TemporaryDirectory() as root:
        result = run(*job(root, f"devices={ranks}", *settings))
    assert result.startswith("step ")
    return result


def torchrun(machine, host, *options):
    meeting = ["--rdzv-backend=c10d", f"--rdzv-endpoint={host.address}:29400", "--rdzv-id=job"]
    hosts = f"--rdzv-conf=is_host={int(machine == host)}"
    address = f"--local-addr={machine.address}"
    return machine("torchrun", *meeting, hosts, address, "--no-python", *options)


def one_agent(scratch, machines):
    agent = torchrun(machines[0], machines[0], "--nproc-per-node=2", "--max-restarts=1")
    assert run(*agent, *job(scratch / "plain")) == expected()
    print("torchrun: the same bits as devices = 2")
    with start(*agent, *job(scratch / "killed", *KILL)) as killed:
        assert killed.succeed().out == expected() and "Resuming at step" in killed.err
    print("torchrun, with a rank killed: the same bits")


def two_agents(scratch, machines):
    options = ["--nnodes=2", "--max-restarts=3"]

    def elastic(index):
        return torchrun(machines[index], machines[0], *options)

    def static(index):
        place = [f"--master-addr={machines[0].address}", f"--node-rank={index}"]
        return machines[index]("torchrun", *place, *options, "--no-python")

    def expect_resumed(first, second):
        assert first.succeed().out + second.succeed().out == expected()
        assert "Resuming at step" in first.err + second.err

    killed = job(scratch / "killed", *KILL)
    with start(*elastic(0), *killed) as first, start(*elastic(1), *killed) as second:
        expect_resumed(first, second)
    print("two torchrun agents, with a rank killed: the same bits")

    # With its store shared, an elastic rendezvous never tells a new agent where that is.
    for agent, environment in (
        (static, {}),
        (elastic, {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}),
    ):
        root = scratch / agent.__name__
        frozen = job(root, *FREEZE)
        with start(*agent(0), *frozen, **environment) as first:
            with start(*agent(1), *frozen, **environment):
                wait_for_checkpoint(root)
            with start(*agent(1), *frozen, **environment) as second:
                expect_resumed(first, second)
        print(f"two {agent.__name__} torchrun agents, with one replaced: the same bits")


def mpi(scratch, machines):
    open_mpi = machines[0]("mpirun", "-n", "2", "--allow-run-as-root", "--oversubscribe")
    assert run(*open_mpi, *job(scratch / "open")) == expected()
    print("Open MPI: the same bits")

    mpich = machines[0](MPICH, "-n", "2")
    with start(*mpich, *job(scratch / "frozen", *FREEZE)):
        wait_for_checkpoint(scratch / "frozen")
        assert run(*mpich, *job(scratch / "beside")) == expected()
    print("MPICH, beside another job of its own: the same bits")


def by_hand(scratch, machines):
    def rank(index, root, *settings, **environment):
        place = {"RANK": str(index), "WORLD_SIZE": "2", "MASTER_ADDR": "node0"}
        return start(*machines[index](*job(root, *settings)), **(place | environment))

    cases = {
        "a host name that is loopback on its machine": ({}, {}),
        "localhost on rank 0's machine": (
            {"MASTER_ADDR": "localhost", "LOCAL_WORLD_SIZE": "1"},
            {},
        ),
        "two interfaces": 2 * [{"GLOO_SOCKET_IFNAME": "wire,spare"}],
    }
    for index, (name, (own, other)) in enumerate(cases.items()):
        root = scratch / str(index)
        with rank(0, root, **own) as first, rank(1, root, **other) as second:
            assert first.succeed().out + second.succeed().out == expected()
        print(f"two machines, with {name}: the same bits")

    endless = [scratch / "cut", "epochs=100000", "timeout=5"]
    with rank(0, *endless) as first, rank(1, *endless) as second:
        wait_for_checkpoint(scratch / "cut")
        machines[1].ip("link", "set", "wire", "down")
        cut_at = time.monotonic()
        assert first.wait() > 0 and second.wait() > 0
        assert "the job is ending: rank 1" in first.err, first.err
    print(f"one cut off, time-out 5 s: both ended within {time.monotonic() - cut_at:.1f} s")


def slurm(scratch, machines):
    with cluster(machines, scratch / "cluster") as on_cluster:

        def sbatch(name, options, *command):
            files = [f"--output={scratch / name}.out", f"--error={scratch / name}.err"]
            script = "--wrap=" + shlex.join(str(word) for word in command)
            return on_cluster("sbatch", "--wait", "--open-mode=append", *files, *options, script)

        def in_batch(name, options, launcher):
            run(*sbatch(name, options, *launcher, *job(scratch / name)))
            return (scratch / f"{name}.out").read_text()

        for nodes in (1, 2):
            srun = on_cluster("srun", f"--nodes={nodes}", "--ntasks=2")
            assert run(*srun, *job(scratch / f"srun{nodes}")) == expected()
        print("srun, on one node and on two: the same bits")

        assert in_batch("srun", ["--nodes=2"], ["srun", "--mpi=pmi2"]) == expected()
        assert in_batch("alone", ["--ntasks=2"], []) == expected(ranks=1)
        print("sbatch, with srun and without: the same bits")

        assert in_batch("mpich", ["--ntasks=2", "--nodes=1"], [MPICH, "-n", "2"]) == expected()
        assert in_batch("wide", ["--ntasks=4", "--nodes=2"], [MPICH, "-n", "4"]) == expected(
            ranks=4
        )
        print("MPICH inside sbatch, on one node and on two: the same bits")

        typed = f"{shlex.join(job(scratch / 'typed'))} > {scratch / 'typed.out'}; exit"
        terminal = f"echo {shlex.quote(typed)} | script -qec 'srun --ntasks=2 --pty bash' /dev/null"
        assert "srun's terminal" in run(*on_cluster("sh", "-c", terminal))
        assert (scratch / "typed.out").read_text() == expected(ranks=1)
        print("typed into the shell of srun --pty: trains alone, and says so")

        whole = ["--nodes=2", "--exclusive"]
        command = ["srun", *job(scratch / "preempted", LONG, *FREEZE)]
        with start(*sbatch("preempted", [*whole, "--requeue"], *command)) as victim:
            errors = scratch / "preempted.err"
            wait_until(lambda: errors.exists() and "for rank 1" in errors.read_text(), "step 9")
            run(*on_cluster("srun", "--partition=urgent", *whole, "true"))
            victim.succeed()
        assert "DUE TO PREEMPTION" in errors.read_text() or "REQUEUE" in errors.read_text()
        assert "Resuming at step" in errors.read_text()
        assert (scratch / "preempted.out").read_text() == expected(LONG)
        print("pre-empted and requeued: the same bits")


CHECKS = {check.__name__: check for check in (one_agent, two_agents, mpi, by_hand, slurm)}

if __name__ == "__main__":
    for name in sys.argv[1:] or CHECKS:
        with tempfile.TemporaryDirectory() as folder, two_machines(Path(folder)) as pair:
            CHECKS[name](Path(folder), pair)
