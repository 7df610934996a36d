"""A Slurm cluster on the two machines, with a partition whose jobs pre-empt those of another."""

import contextlib
import os
import shutil
import subprocess
import sys

from job import run, start, wait_until

CONFIGURATION = """
ClusterName=fulgur
SlurmctldHost={first.name}({first.address})
SlurmUser=root
AuthInfo=socket={folder}/munge,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName={first.name} NodeAddr={first.address} CPUs=2
NodeName={second.name} NodeAddr={second.address} CPUs=2
PartitionName=usual Nodes=ALL PriorityTier=1 Default=YES
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


@contextlib.contextmanager
def cluster(machines, folder):
    """Gives a function that makes a command one of the first machine's, with Slurm set up."""
    if not shutil.which("slurmctld"):
        sys.exit("Slurm is missing: install Debian's slurm-wlm")
    first, second = machines
    (folder / "state").mkdir(parents=True)
    (folder / "slurm.conf").write_text(
        CONFIGURATION.format(first=first, second=second, folder=folder)
    )
    # No job gets a cgroup, but with version 2 the daemon would want one for itself.
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (folder / "key").write_bytes(os.urandom(128))
    (folder / "key").chmod(0o600)
    setting = ["env", f"SLURM_CONF={folder}/slurm.conf"]

    def on_cluster(*command):
        return first(*setting, *command)

    def is_idle():
        states = on_cluster("sinfo", "--noheader", "--format=%t")
        return subprocess.run(states, capture_output=True, check=False).stdout == b"idle\n"

    with contextlib.ExitStack() as stack:
        files = {"socket": "munge", "key-file": "key", "pid-file": "munge.pid", "seed-file": "seed"}
        options = [f"--{option}={folder / name}" for option, name in files.items()]
        daemons = [stack.enter_context(start("munged", "--foreground", "--force", *options))]

        def wait_for_daemons(condition):
            with contextlib.suppress(AssertionError):
                wait_until(
                    lambda: condition() or any(each.has_ended() for each in daemons), "Slurm", 30
                )
            if not condition():
                sys.exit(
                    "Slurm's daemons cannot start:\n" + "\n".join(each.err for each in daemons)
                )

        wait_for_daemons((folder / "munge").exists)
        commands = [on_cluster("slurmctld"), *(each(*setting, "slurmd") for each in machines)]
        daemons += [stack.enter_context(start(*command, "-D")) for command in commands]
        wait_for_daemons(is_idle)
        try:
            yield on_cluster
        finally:
            # Steps leave their daemon's family, so Slurm has to end them.
            run(*on_cluster("scancel", "--user=root", "--signal=KILL", "--full"))
            wait_until(is_idle, "the jobs to end")
