"""A node of a running lab."""

import random
import re
from functools import cached_property
from http import HTTPStatus
from ipaddress import IPv4Address
from typing import TYPE_CHECKING, Any

from lostwax_lab import guests, network, wait
from lostwax_lab.clients.http import Json
from lostwax_lab.clients.redfish import Redfish
from lostwax_lab.errors import ApiError, LabError
from lostwax_lab.guests.ironic_agent import BOOT_FIELDS, MEMORY_MIB
from lostwax_lab.machine import firmware, qemu, storage
from lostwax_lab.machine.console import Console
from lostwax_lab.machine.hardware import GIB, MIB
from lostwax_lab.machine.qmp import Monitor
from lostwax_lab.machine.spec import ROOT, NodeSpec
from lostwax_lab.rack import pxe
from lostwax_lab.switch.enrolment import enrol_ports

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
        self.console = Console(spec.console_log)

    @cached_property
    def bmc(self) -> Redfish:
        return Redfish(self.spec.uuid, self.spec.bmc_login)

    @property
    def tenant_mac(self) -> str:
        """As the BMC has it now."""
        return self.spec.mac(network.Nic(network.TENANT, self.spec.slot))

    @property
    def tenant_address(self) -> IPv4Address:
        return network.TENANT.address_of(self.tenant_mac, self.spec.slot)

    @property
    def hidden_devices(self) -> str:
        """The BMC's own devices, which an instance that is to move must not see."""
        hardware = self.spec.hardware
        return storage.virtual_cd_controller(hardware) + (",vga" if hardware.display else "")

    def record(self) -> Json:
        """What Ironic knows of the node. Whoever else enrols it gives it another UUID."""
        try:
            return self.lab.ironic.node(self.spec.uuid)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
        return self.lab.ironic.node(self.name)

    def install(self, **ironic_fields: object) -> None:
        self.rack()
        self._enroll(ironic_fields)

    def rack(self) -> None:
        """Put the machine in, with empty disks. Ironic is not told."""
        spec = self.spec
        if spec.hardware.network_boot:
            pxe.serve_ipxe(self.lab.state)
        spec.folder.mkdir(exist_ok=True)
        spec.console_log.write_bytes(b"")
        self.blank()
        for nic in spec.nics:
            nic.switch.add_port(nic.slot, nic.second)
        spec.save()

    def _enroll(self, fields: Json) -> None:
        ironic, spec, management = self.lab.ironic, self.spec, network.MANAGEMENT
        address = f"{management.address(spec.slot)}/{management.subnet.prefixlen}"
        node: Json = {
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
        if fields.get("network_interface", "noop") != "noop":
            del node["driver_info"]["lostwax_address"]  # Neutron gives it.
        if spec.hardware.migratable:
            node["driver_info"]["lostwax_hide_devices"] = self.hidden_devices
        if login := spec.bmc_login:
            node["driver_info"] |= {"redfish_username": login[0], "redfish_password": login[1]}
        for name, value in fields.items():
            node[name] = node.get(name, {}) | value if isinstance(value, dict) else value
        ironic.request("POST", "/v1/nodes", node)
        enrol_ports(ironic, spec)
        for verb, state in (("manage", "manageable"), ("provide", "available")):
            ironic.provision(spec.uuid, verb)
            ironic.wait_for_state(spec.uuid, state)

    def use_agent(self, iso: bool = False) -> None:
        """Let Ironic boot its agent here: from an ISO that it makes each time, or a ready one."""
        if self.spec.hardware.memory_mib < MEMORY_MIB:
            raise LabError(f"The agent needs a node with {MEMORY_MIB} MiB of memory.")
        fields = guests.agent().driver_info(self.lab.publish, iso)
        old = self.record()["driver_info"].keys() & BOOT_FIELDS
        patch = [{"op": "remove", "path": f"/driver_info/{name}"} for name in old]
        patch += [{"op": "add", "path": f"/driver_info/{k}", "value": v} for k, v in fields.items()]
        self.lab.ironic.change("PATCH", self.spec.uuid, body=patch)

    def undeploy(self) -> None:
        """Have Ironic tear down whatever the node runs."""
        self.lab.ironic.undeploy(self.record()["uuid"])

    def remove(self) -> None:
        """Take the node out of Ironic and out of the rack. Its logs stay."""
        self.bmc.set_quirks()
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
        self.unrack()

    def unrack(self) -> None:
        """Take the machine out, which must be off."""
        self.spec.retire()
        for nic in self.spec.nics:
            nic.switch.remove_port(nic.slot, nic.second)

    def blank(self) -> None:
        """Give the node, which must be off, empty disks and factory firmware settings."""
        self.spec.forget_setup()
        firmware.reset_variables(self.spec)
        for drive in self.spec.drives:
            with drive.file.open("wb") as file:
                file.truncate(drive.disk.size)

    def fill_memory_with_garbage(self) -> None:
        """From the next power-on, RAM starts with random bytes where the emulator has zeros."""
        if not self.spec.initial_memory.exists():
            piece = random.Random(self.name).randbytes(MIB)
            with self.spec.initial_memory.open("wb") as file:
                file.writelines(piece for _ in range(self.spec.hardware.memory_mib))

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
        if self.spec.hardware.is_bochs:
            return list(self.ask_emulator("query-cpus")["virtualized"])
        dump = self.ask_emulator("human-monitor-command", {"command-line": "info registers -a"})
        cpus = virtualized_cpus(dump)
        if len(cpus) != self.spec.hardware.cpus:
            raise LabError(f"The emulator listed {len(cpus)} CPUs of {self.spec.hardware.cpus}.")
        return cpus

    def emulated_seconds(self) -> float:
        """How long a Bochs node has been on, by the instructions that a CPU could have run."""
        return float(self.ask_emulator("query-cpus")["microseconds"]) / 1e6

    def disk_statistics(self) -> Json:
        """The emulator's counts for the disk since power-on."""
        devices = self.ask_emulator("query-blockstats")
        statistics: Json = next(entry["stats"] for entry in devices if entry["device"] == ROOT)
        return statistics
