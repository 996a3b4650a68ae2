"""Hosts with their own network and disk, for a process that runs under `ISOLATED`.

Its namespaces have no route to anything else, and end with it. The hosts' addresses are in the
loopback block, so the tests' socket guard holds on them as everywhere.
"""

import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from processes import program, wait_until
from services import serving

ISOLATED = [
    "unshare",
    "--map-root-user",
    "--net",
    "--mount",
    "--pid",
    "--mount-proc",
    "--kill-child",
]
CLIENT = "127.77.0.1"
_BRIDGE = "switch"
_NARROW_LOOPBACK = """
echo 1 > /proc/sys/net/ipv4/conf/all/route_localnet
ip link set lo up
ip address delete 127.0.0.1/8 dev lo
ip address add 127.0.0.1/24 dev lo
"""


def set_up_client():
    _shell(f"""{_NARROW_LOOPBACK}
ip link add name {_BRIDGE} type bridge
ip address add {CLIENT}/24 dev {_BRIDGE}
ip link set {_BRIDGE} up
""")


@dataclass
class Host:
    number: int
    holder: int
    """The process that keeps its namespaces."""

    @property
    def address(self):
        return f"127.77.0.{10 + self.number}"

    @property
    def enter(self):
        return ["nsenter", "--target", str(self.holder), "--net", "--mount", "--wd=/"]

    def sees(self, path):
        return subprocess.run([*self.enter, "test", "-e", path]).returncode == 0

    def set_link(self, state):
        """`down` pulls its cable: it goes on running, and its peers are told nothing."""
        _shell(f"ip link set cable{self.number} {state}")

    def worker(self, scheduler, log):
        command = [*self.enter, program("dask"), "worker", scheduler, "--host", self.address]
        command += ["--nthreads", 1, "--no-nanny", "--memory-limit", 0, "--no-dashboard"]
        return serving([*command, "--dashboard-address", "127.0.0.1:0"], log, lambda: True)


@contextmanager
def host(number, hidden, log):
    """On it, the folder `hidden` is an empty disk of its own."""
    command = ["unshare", "--net", "--mount", "sleep", "infinity"]
    with serving(command, log, lambda: True) as holder:
        ours = Path("/proc/self/ns/net").readlink()
        wait_until(lambda: Path(f"/proc/{holder.pid}/comm").read_text() == "sleep\n")
        assert Path(f"/proc/{holder.pid}/ns/net").readlink() != ours
        made = Host(number, holder.pid)
        _shell(f"""
ip link add name cable{number} type veth peer name eth0 netns {holder.pid}
ip link set cable{number} master {_BRIDGE} up
""")
        _shell(
            f"""{_NARROW_LOOPBACK}
ip address add {made.address}/24 dev eth0
ip link set eth0 up
mount -t tmpfs none "$0"
mkdir -p "$TMPDIR"
""",
            made.enter,
            hidden,
        )
        yield made


def _shell(script, enter=(), argument=""):
    subprocess.run([*enter, "sh", "-ec", script, argument], check=True, stdout=sys.stderr)
