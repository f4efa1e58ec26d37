"""Take one slot of a base server from unknown to ``available``, in steps that can be repeated."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from osc_lib.exceptions import CommandError

from lostwax_client.inventory import Login, Slot
from lostwax_client.operations import Node, Operations

DRIVER = "lostwax-board"
KNOWN_FIELDS = ("uuid", "driver_info")

_UNFINISHED = "lostwax_enrolling"
"""A key of ``extra``. It tells our node from one that an operator keeps ``manageable``."""
_STEPS = {"enroll": "manage", "manageable": "provide"}
_BUSY = ("verifying", "cleaning", "clean wait")
_GIB = 1 << 30
# Ironic wants a switch's MAC address, and Neutron's drivers go by switch_info where there is one.
_NO_SWITCH_ID = "00:00:00:00:00:00"


class Outcome(StrEnum):
    """What has come of a slot."""

    PENDING = "pending"
    ENROLLED = "enrolled"
    KNOWN = "already enrolled"
    OCCUPIED = "has a volume"
    FAILED = "failed"


@dataclass(frozen=True)
class Terms:
    """What the operator has chosen for a base's new nodes."""

    login: Login
    conductor_ca_bundle: str | None
    resource_classes: Mapping[str, str]
    network_interface: str | None
    physical_network: str | None
    conductor_group: str | None
    owner: str | None


class Enrolment:
    """One slot's way into Ironic."""

    def __init__(self, cloud: Operations, terms: Terms, slot: Slot) -> None:
        self._cloud, self._terms, self.slot = cloud, terms, slot
        self._asked: set[str] = set()
        self.node: Node | None = None
        self.outcome = Outcome.PENDING
        self.problem: str | None = None

    @property
    def name(self) -> str:
        """Return the name that the node has, or would get."""
        return self.node.name if self.node else f"{self.slot.base}-{self.slot.name}"

    def begin(self, known: Iterable[Mapping[str, Any]]) -> None:
        """Make the node and its port. ``known`` has the ``KNOWN_FIELDS`` of Ironic's boards."""
        uuid = next((each["uuid"] for each in known if self._is_mine(each)), None)
        self.node = node = self._cloud.node(uuid or self._create())
        if _UNFINISHED not in node.extra:
            self.outcome = Outcome.KNOWN
            return
        if uuid:
            # A wrong one may be why the last attempt failed.
            self._cloud.change(node, {"driver_info": self._driver_info()})
        if not self._cloud.find("ports", node=node.uuid):
            self._create_port(node)

    def advance(self) -> None:
        """Look at the node, and ask for its next state if it is ready for that."""
        self.node = node = self._cloud.node(self.node.uuid if self.node else self.name)
        if node.is_locked or node.state in _BUSY:
            return
        step = _STEPS.get(node.state)
        if step in self._asked or node.state == "clean failed":
            raise CommandError(node.last_error or f"Its node has come back to {node.state}")
        # Providing it would erase a disk that may be someone's.
        is_occupied = step == "provide" and self.slot.has_volume
        if step and not is_occupied:
            self._asked.add(step)
            self._cloud.provision(node, step)
            return
        self._cloud.change(node, {f"extra/{_UNFINISHED}": None})
        self.outcome = Outcome.OCCUPIED if is_occupied else Outcome.ENROLLED
        if is_occupied:
            self.problem = "The slot has a volume: adopt the node to keep that, or provide it"

    def _is_mine(self, node: Mapping[str, Any]) -> bool:
        info = node["driver_info"]
        place = [
            str(info.get(f"redfish_{key}")).removeprefix("https://").rstrip("/")
            for key in ("address", "system_id")
        ]
        here = [self._terms.login.url.removeprefix("https://"), self.slot.path]
        return bool(node["uuid"] == self.slot.uuid or place == here)

    def _driver_info(self) -> dict[str, str]:
        login, bundle = self._terms.login, self._terms.conductor_ca_bundle
        return {
            "redfish_address": login.url,
            "redfish_system_id": self.slot.path,
            "redfish_username": login.username,
            "redfish_password": login.password,
            **({"redfish_verify_ca": bundle} if bundle else {}),
        }

    def _create(self) -> str:
        slot, terms = self.slot, self._terms
        if not slot.cpus:
            raise CommandError(f"The base cannot see the board ({slot.trouble}): check its card")
        # Ironic would answer with a conflict, which is waited out like a lock.
        if self._cloud.has_node(self.name) or self._cloud.has_node(slot.uuid):
            raise CommandError("Another node has this name or the slot's UUID: rename or delete it")
        if self._cloud.find("ports", address=slot.mac):
            raise CommandError(
                f"Another port has the address {slot.mac}: delete it, or change the slot's mac"
            )
        node = {
            # So a node that is enrolled again finds the deployment that it had.
            "uuid": slot.uuid,
            "name": self.name,
            "driver": DRIVER,
            "boot_interface": DRIVER,
            "deploy_interface": DRIVER,
            "network_interface": terms.network_interface,
            "conductor_group": terms.conductor_group,
            "owner": terms.owner,
            "resource_class": terms.resource_classes[slot.kind],
            "driver_info": self._driver_info(),
            "extra": {_UNFINISHED: True},
            "properties": {
                "cpus": slot.cpus,
                "memory_mb": slot.memory_mib,
                "local_gb": slot.volume_bytes // _GIB,
                "cpu_arch": "x86_64",
                "capabilities": "boot_mode:uefi",
                "lostwax_pool": slot.pool,
                "lostwax_slot": slot.kind,
            },
        }
        try:
            self._cloud.create("nodes", node)
        except CommandError as error:
            # Only a user of the system's scope could have asked for the drivers beforehand.
            if "No conductor service registered" not in str(error):
                raise
            raise CommandError(
                f"No conductor of its group has the hardware type {DRIVER}: add that to "
                "enabled_hardware_types, enabled_boot_interfaces and enabled_deploy_interfaces"
            ) from error
        return slot.uuid

    def _create_port(self, node: Node) -> None:
        slot = self.slot
        link = {"switch_id": _NO_SWITCH_ID, "switch_info": slot.base, "port_id": slot.switch_port}
        port = {
            "node_uuid": node.uuid,
            "address": slot.mac,
            "pxe_enabled": False,
            "local_link_connection": link if slot.switch_port else None,
            "physical_network": self._terms.physical_network,
        }
        self._cloud.create("ports", port)
