"""Deployments made with the image service's API, of which Ironic knows nothing."""

import base64
import json
import tempfile
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lostwax_lab import host
from lostwax_lab.clients.http import Json
from lostwax_lab.errors import DeployError
from lostwax_lab.image import Image
from lostwax_lab.instance import Guest, Machine, config_drive
from lostwax_lab.network import WIRE_ADDRESS

if TYPE_CHECKING:
    from lostwax_lab.lab import Lab

CREATOR = "lostwax-lab"


def import_image(lab: "Lab", image: Image) -> str:
    """Returns its name in the image service."""
    name = f"lab-{image.sha256[:16]}"
    if all(each["name"] != name for each in lab.images.get("/v1/images")["images"]):
        lab.images.upload(f"/v1/images/{name}", image.path)
    return name


def config_drive_image(node: Machine) -> bytes:
    with tempfile.TemporaryDirectory(dir=node.lab.state.run) as folder:
        tree, drive = Path(folder, "tree"), Path(folder, "drive.iso")
        (tree / "openstack/latest").mkdir(parents=True)
        documents = config_drive(node, node.name)
        # cloud-init takes no drive without it.
        documents["meta_data"]["uuid"] = str(uuid.uuid4())
        for name, content in documents.items():
            (tree / f"openstack/latest/{name}.json").write_text(json.dumps(content))
        host.run("xorriso", "-as", "mkisofs", "-J", "-R", "-V", "config-2", "-o", drive, tree)
        return drive.read_bytes()


def create_deployment(node: Machine, image: str, **fields: object) -> str:
    """Of an image of the service's, with the lab's config drive. Returns its id."""
    request = {
        "image": image,
        "node": node.name,
        "config_drive": base64.b64encode(config_drive_image(node)).decode(),
        "creator": CREATOR,
    }
    return str(node.lab.images.request("POST", "/v1/deployments", request | fields).json()["id"])


def boot_config(lab: "Lab", deployment: str, **more: object) -> str:
    """The text of LOSTWAX.CFG."""
    key = lab.images.key(deployment)
    settings = {"version": 1, "deployment": deployment, "key": key, "service": WIRE_ADDRESS, **more}
    if lab.images.deployment(deployment).get("fence"):
        settings["fence"] = "yes"
    return "".join(f"{name} = {value}\n" for name, value in settings.items())


def sound_status(guest: Guest[Any]) -> Json:
    """What the image service knows of a deployment, unless that has failed."""
    status = guest.status()
    if status["error"]:
        raise DeployError(f"The deployment failed: {status['error']}\n{guest.console.ending()}")
    return status
