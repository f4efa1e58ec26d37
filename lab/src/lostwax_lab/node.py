"""A node of a running lab."""

import re
import shutil
from ipaddress import IPv4Address
from typing import TYPE_CHECKING, Any

from lostwax_lab import host, wait
from lostwax_lab.clients.http import Json
from lostwax_lab.clients.redfish import Redfish
from lostwax_lab.errors import LabError
from lostwax_lab.machine import qemu
from lostwax_lab.machine.console import Console
from lostwax_lab.machine.qmp import Monitor
from lostwax_lab.machine.spec import GIB, ROOT, NodeSpec
from lostwax_lab.rack import network

if TYPE_CHECKING:
    from lostwax_lab.lab import Lab

EFER_SVME = 1 << 12
"""AMD64 Architecture Programmer's Manual, volume 2, section 3.1.7."""


def virtualized_cpus(registers: str) -> list[bool]:
    """For each CPU in the output of `info registers -a`, whether SVM is on."""
    return [bool(int(efer, 16) & EFER_SVME) for efer in re.findall(r"EFER=(\w+)", registers)]


class Node:
    def __init__(self, lab: "Lab", spec: NodeSpec) -> None:
        self.lab = lab
        self.spec = spec
        self.name = spec.name
        self.bmc = Redfish(spec.uuid)
        self.console = Console(spec.console_log)

    @property
    def tenant_address(self) -> IPv4Address:
        return network.TENANT.address(self.spec.slot)

    def record(self) -> Json:
        """What Ironic knows of the node."""
        return self.lab.ironic.node(self.spec.uuid)

    def install(self) -> None:
        spec = self.spec
        spec.folder.mkdir(exist_ok=True)
        spec.console_log.write_bytes(b"")
        self.blank()
        for switch in network.SWITCHES:
            switch.add_port(spec.slot)
        spec.save()
        self._enroll()

    def _enroll(self) -> None:
        ironic, spec, management = self.lab.ironic, self.spec, network.MANAGEMENT
        address = f"{management.address(spec.slot)}/{management.subnet.prefixlen}"
        node = {
            "uuid": spec.uuid,
            "name": spec.name,
            "driver": "lostwax",
            "driver_info": {
                "redfish_address": network.url(network.BMC_PORT),
                "redfish_system_id": self.bmc.path,
                "redfish_auth_type": "basic",
                "lostwax_address": address,
            },
            "properties": {
                "capabilities": "boot_mode:uefi",
                "cpu_arch": "x86_64",
                "cpus": spec.hardware.cpus,
                "memory_mb": spec.hardware.memory_mib,
                "local_gb": spec.hardware.disk_bytes // GIB,
            },
        }
        ironic.request("POST", "/v1/nodes", node)
        for switch in network.SWITCHES:
            port = {"address": switch.mac(spec.slot), "pxe_enabled": switch is management}
            ironic.request("POST", "/v1/ports", {"node_uuid": spec.uuid, **port})
        for verb, state in (("manage", "manageable"), ("provide", "available")):
            ironic.provision(spec.uuid, verb)
            ironic.wait_for_state(spec.uuid, state)

    def undeploy(self) -> None:
        """Have Ironic tear down whatever the node runs."""
        if self.record()["provision_state"] != "available":
            self.lab.ironic.provision(self.spec.uuid, "deleted")
            self.lab.ironic.wait_for_state(self.spec.uuid, "available")

    def remove(self) -> None:
        """Take the node out of Ironic and out of the rack. Its logs stay."""
        try:
            wait.until(
                lambda: self.record()["provision_state"] != "deploying",
                f"Ironic to finish its step on {self.name}",
                timeout=120,
            )
            self.undeploy()
        finally:
            self.bmc.reset("ForceOff")
        self.lab.ironic.change("DELETE", self.spec.uuid)
        self.spec.retire()
        for switch in network.SWITCHES:
            switch.remove_port(self.spec.slot)

    def blank(self) -> None:
        """Give the node, which must be off, empty disks and factory firmware settings."""
        shutil.copyfile(host.FIRMWARE_VARS, self.spec.firmware_vars)
        for drive in self.spec.drives:
            with drive.file.open("wb") as file:
                file.truncate(drive.disk.size)

    def shut_down(self, timeout: float) -> None:
        """Press the power button, and wait for the guest to act on it."""
        self.bmc.reset("GracefulShutdown")
        wait.until(lambda: not self.bmc.powered(), f"{self.name} to power off", timeout)

    def powered_on_at(self) -> float:
        """The monotonic clock's reading at the latest power-on."""
        return float(self.spec.power_on_stamp.read_text())

    def ask_emulator(self, command: str, arguments: dict[str, object] | None = None) -> Any:
        with Monitor(self.spec.socket(qemu.COMMANDS)) as monitor:
            return monitor.execute(command, arguments)

    def virtualized(self) -> list[bool]:
        """For each CPU, whether it runs under a hypervisor: by the emulator's word, not by ours."""
        dump = self.ask_emulator("human-monitor-command", {"command-line": "info registers -a"})
        cpus = virtualized_cpus(dump)
        if len(cpus) != self.spec.hardware.cpus:
            raise LabError(f"The emulator listed {len(cpus)} CPUs of {self.spec.hardware.cpus}.")
        return cpus

    def disk_statistics(self) -> Json:
        """The emulator's counts for the disk since power-on."""
        devices = self.ask_emulator("query-blockstats")
        statistics: Json = next(entry["stats"] for entry in devices if entry["device"] == ROOT)
        return statistics
