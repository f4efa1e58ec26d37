"""Resident instances made with the image service's API and the BMCs alone."""

import base64
import json
import tempfile
from pathlib import Path
from typing import Self

from lostwax_lab import host, paths, wait
from lostwax_lab.clients.http import Json
from lostwax_lab.errors import DeployError
from lostwax_lab.image import Image
from lostwax_lab.instance import BOOT_TIMEOUT, Instance, config_drive
from lostwax_lab.lab import Lab
from lostwax_lab.machine.console import LOGIN_PROMPT, Console
from lostwax_lab.node import Node
from lostwax_lab.rack.network import MANAGEMENT, WIRE_ADDRESS

CREATOR = "lostwax-lab"


def import_image(lab: Lab, image: Image) -> str:
    """Returns its name in the image service."""
    name = f"lab-{image.sha256[:16]}"
    if all(each["name"] != name for each in lab.images.get("/v1/images")["images"]):
        lab.images.upload(f"/v1/images/{name}", image.path)
    return name


def config_drive_image(node: Node) -> bytes:
    with tempfile.TemporaryDirectory(dir=node.lab.state.run) as folder:
        tree, drive = Path(folder, "tree"), Path(folder, "drive.iso")
        (tree / "openstack/latest").mkdir(parents=True)
        for name, content in config_drive(node, node.name).items():
            (tree / f"openstack/latest/{name}.json").write_text(json.dumps(content))
        host.run("xorriso", "-as", "mkisofs", "-J", "-R", "-V", "config-2", "-o", drive, tree)
        return drive.read_bytes()


def _media(node: Node, deployment: str) -> bytes:
    # It imports Ironic, which would add seconds to the start of every command of the lab.
    from lostwax_ironic import iso

    slot = node.spec.slot
    settings = {
        "version": 1,
        "deployment": deployment,
        "key": node.lab.images.key(deployment),
        "service": WIRE_ADDRESS,
        "mac": MANAGEMENT.mac(slot),
        "address": f"{MANAGEMENT.address(slot)}/{MANAGEMENT.subnet.prefixlen}",
        "hide": node.hidden_devices,
    }
    text = "".join(f"{name} = {value}\n" for name, value in settings.items())
    return iso.build(paths.hypervisor(), text)


def boot(node: Node, deployment: str) -> Console:
    """Power a node on anew, from fresh media for a deployment. Returns that boot's console."""
    node.bmc.reset("ForceOff")
    disc = node.lab.state.run / f"{node.name}.iso"
    disc.write_bytes(_media(node, deployment))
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
        request = {
            "image": image,
            "node": node.name,
            "config_drive": base64.b64encode(config_drive_image(node)).decode(),
            "policy": "resident",
            "creator": CREATOR,
            # Nothing is measured yet, so the copy need not yield to the boot.
            "moderation": {"busy_share_percent": 50, "suspend_interval_ms": 0},
        }
        created = node.lab.images.request("POST", "/v1/deployments", request | fields).json()
        return cls.start(node, created["id"])

    @classmethod
    def start(cls, node: Node, deployment: str) -> Self:
        return cls(node, deployment, boot(node, deployment))

    def become(self, node: Node, deployment: str, console: Console) -> None:
        self.follow(node, console)
        self._id = deployment

    def raise_if_failed(self) -> Json:
        status = self.status()
        if status["error"]:
            raise DeployError(f"The deployment failed: {status['error']}\n{self.console.ending()}")
        return status

    def wait_for_login(self) -> None:
        def shown() -> bool:
            self.raise_if_failed()
            return LOGIN_PROMPT in self.console.text()

        wait.until(shown, f"a login prompt in {self.console.log}", BOOT_TIMEOUT)

    def settle(self) -> None:
        self.wait_for_login()
        wait_until_resident(self)
