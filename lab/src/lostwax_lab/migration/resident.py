"""Resident instances made with the image service's API and the BMCs alone."""

from typing import Self

from lostwax_lab import paths, standalone, wait
from lostwax_lab.clients.http import Json
from lostwax_lab.instance import BOOT_TIMEOUT, Instance
from lostwax_lab.machine.console import LOGIN_PROMPT, Console
from lostwax_lab.network import MANAGEMENT
from lostwax_lab.node import Node


def _media(node: Node, deployment: str, settings: dict[str, object]) -> bytes:
    # It imports Ironic, which would add seconds to the start of every command of the lab.
    from lostwax_ironic import iso

    slot = node.spec.slot
    usual: dict[str, object] = {
        "mac": MANAGEMENT.mac(slot),
        "address": f"{MANAGEMENT.address(slot)}/{MANAGEMENT.subnet.prefixlen}",
        "hide": node.hidden_devices,
    }
    text = standalone.boot_config(node.lab, deployment, **usual | settings)
    return iso.build(paths.hypervisor(), text)


def boot(node: Node, deployment: str, **settings: object) -> Console:
    """Power a node on anew, from fresh media for a deployment. Returns that boot's console."""
    node.bmc.reset("ForceOff")
    disc = node.lab.state.run / f"{node.name}.iso"
    disc.write_bytes(_media(node, deployment, settings))
    if node.bmc.media()["Inserted"]:
        node.bmc.eject()
    node.bmc.insert(node.lab.publish(disc, disc.name))
    node.bmc.set_override("Cd", "Continuous")
    console = node.console.from_now()
    node.bmc.reset("On")
    return console


def wait_until_resident(instance: Instance) -> None:
    def resident() -> bool:
        instance.raise_if_failed()
        report = instance.status()["hypervisor"]
        return bool(report and report["stage"] == "resident" and report["alive"])

    wait.until(resident, f"the hypervisor of {instance.node.name} to be resident", BOOT_TIMEOUT)


class Resident(Instance):
    """One of the small guests, of which Ironic knows nothing."""

    def __init__(self, node: Node, deployment: str, console: Console) -> None:
        super().__init__(node, console, "root")
        self._id = deployment

    @classmethod
    def create(cls, node: Node, image: str, **fields: object) -> Self:
        """Deploy an image of the service's, and return at once. `fields` join the request."""
        usual = {
            "policy": "resident",
            # Nothing is measured yet, so the copy need not yield to the boot.
            "moderation": {"busy_share_percent": 50, "suspend_interval_ms": 0},
        }
        return cls.start(node, standalone.create_deployment(node, image, **usual | fields))

    @classmethod
    def start(cls, node: Node, deployment: str) -> Self:
        return cls(node, deployment, boot(node, deployment))

    def become(self, node: Node, deployment: str, console: Console) -> None:
        self.follow(node, console)
        self._id = deployment

    def raise_if_failed(self) -> Json:
        return standalone.sound_status(self)

    def wait_for_login(self) -> None:
        def shown() -> bool:
            self.raise_if_failed()
            return LOGIN_PROMPT in self.console.text()

        wait.until(shown, f"a login prompt in {self.console.log}", BOOT_TIMEOUT)

    def settle(self) -> None:
        self.wait_for_login()
        wait_until_resident(self)
