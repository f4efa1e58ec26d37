"""Clusters of the `mpi` guest, as the lab's operator and their user handle them."""

import json
import select
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from lostwax_lab.clients.http import Json
from lostwax_lab.errors import DeployError, GuestError
from lostwax_lab.instance import BOOT_TIMEOUT, COPY_TIMEOUT, Instance
from lostwax_lab.lab import Lab
from lostwax_lab.machine.hardware import MIB, Hardware
from lostwax_lab.network import TENANT
from lostwax_lab.node import Node

HARDWARE = Hardware(cpus=1, memory_mib=512, disk_bytes=384 * MIB, tenant_nic="e1000e")
RESOURCE_CLASS = "compute"
NODE_FIELDS = {
    "resource_class": RESOURCE_CLASS,
    # The rack logs in from there.
    "driver_info": {"lostwax_fence_networks": f"{TENANT.rack_address}/32"},
}
_KEY = "/root/.ssh/id_dropbear"


def vouch(node: Node) -> None:
    """Give a node's tenant port its address, as an operator does where there is no Neutron."""
    ironic = node.lab.ironic
    (port,) = ironic.get(f"/v1/ports?address={node.tenant_mac}")["ports"]
    patch = {"op": "add", "path": "/extra/lostwax_addresses", "value": str(node.tenant_address)}
    ironic.request("PATCH", f"/v1/ports/{port['uuid']}", [patch])


def command_line(*words: object) -> list[str]:
    return [str(Path(sys.executable).with_name("openstack")), "lostwax", *map(str, words)]


def openstack(lab: Lab, *words: object) -> str:
    """Run `openstack lostwax`, and return what it printed."""
    done = subprocess.run(
        command_line(*words),
        env=lab.client_environment(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=COPY_TIMEOUT,
        check=False,
    )
    if done.returncode:
        raise DeployError(f"`openstack lostwax {words[0]}` failed: {done.stderr.strip()}")
    return done.stdout


def create(lab: Lab, name: str, size: int, image: str, *options: str) -> list[Instance]:
    """Of an image of the service's. Returns the members, whose guests may still be booting."""
    shown = openstack(
        *(lab, "cluster", "create", name, f"--size={size}", f"--image={image}", "--json"),
        *(f"--resource-class={RESOURCE_CLASS}", f"--subnet={TENANT.subnet}", *options),
        f"--ssh-key={lab.state.ssh_key.with_suffix('.pub')}",
    )
    return _members(lab, json.loads(shown))


def resize(lab: Lab, name: str, size: int) -> list[Instance]:
    shown = openstack(lab, "cluster", "resize", name, f"--size={size}", "--json")
    return _members(lab, json.loads(shown))


def _members(lab: Lab, shown: Json) -> list[Instance]:
    return [Instance(lab.node(each["node"]), user="root") for each in shown["Members"]]


class Job:
    """The guest's `allreduce`, which sleeps between its turns."""

    def __init__(self, process: subprocess.Popen[bytes], ranks: int) -> None:
        self._process, self._ranks = process, ranks

    def latency(self, milliseconds: int) -> float:
        """Run for that long, and return a call's mean microseconds. Every sum is checked."""
        to_job, from_job = self._process.stdin, self._process.stdout
        assert to_job
        assert from_job
        to_job.write(f"{milliseconds}\n".encode())
        if not select.select([from_job], [], [], BOOT_TIMEOUT)[0]:
            raise GuestError(f"The MPI job has been silent for {BOOT_TIMEOUT} s.")
        line = from_job.readline().decode(errors="replace")
        ranks, _, microseconds = line.partition(" ")
        if ranks != str(self._ranks):
            raise GuestError(f"The MPI job has failed: {line or 'it has ended'}")
        return float(microseconds)


@contextmanager
def mpi_job(members: Sequence[Instance], hosts: str = "") -> Iterator[Job]:
    """Start one from the first member, by ssh, on `hosts` or else on the members' addresses."""
    first, *others = members
    make_key = f"[ -e {_KEY} ] || dropbearkey -t ed25519 -f {_KEY} > /dev/null"
    key = first.run(f"{make_key}; dropbearkey -y -f {_KEY} | grep ^ssh-")
    for other in others:
        other.run(f"echo '{key}' >> /root/.ssh/authorized_keys")
    hosts = hosts or " ".join(str(each.address) for each in members)
    with subprocess.Popen(
        [*first.ssh_command(), f"mpi-job {hosts}"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
    ) as process:
        try:
            yield Job(process, len(members))
            process.communicate(b"0\n", BOOT_TIMEOUT)
        finally:
            process.kill()
