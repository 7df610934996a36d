"""Two machines, as network namespaces that reach each other and nothing else."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from job import run

ADDRESSES = {"node0": "10.213.0.1", "node1": "10.213.0.2"}


@dataclass(frozen=True)
class Machine:
    name: str
    hosts: Path

    @property
    def address(self):
        return ADDRESSES[self.name]

    @property
    def namespace(self):
        return f"fulgur-{os.getpid()}-{self.name}"

    def ip(self, *words):
        run("ip", "-n", self.namespace, *words)

    def __call__(self, *command):
        """The command, as run on this machine."""
        enter = f'hostname {self.name} && mount --bind {self.hosts} /etc/hosts && exec "$@"'
        isolate = ["ip", "netns", "exec", self.namespace, "unshare", "--uts", "--mount"]
        return [*isolate, "sh", "-c", enter, "-", *command]


@contextlib.contextmanager
def two_machines(folder):
    machines = [Machine(name, folder / f"{name}.hosts") for name in ADDRESSES]
    with contextlib.ExitStack() as stack:
        for machine in machines:
            # As on Debian, a machine's own name stands for loopback.
            hosts = ADDRESSES | {machine.name: "127.0.1.1", "localhost": "127.0.0.1"}
            machine.hosts.write_text("".join(f"{at} {name}\n" for name, at in hosts.items()))
            run("ip", "netns", "add", machine.namespace)
            stack.callback(run, "ip", "netns", "delete", machine.namespace)
        first, second = machines
        for wire in ("wire", "spare"):
            first.ip("link", "add", wire, "type", "veth", "peer", wire, "netns", second.namespace)
        for machine in machines:
            machine.ip("address", "add", f"{machine.address}/24", "dev", "wire")
            spare = machine.address.replace(".0.", ".1.")
            machine.ip("address", "add", f"{spare}/24", "dev", "spare")
            for link in ("wire", "spare", "lo"):
                machine.ip("link", "set", link, "up")
        yield machines
