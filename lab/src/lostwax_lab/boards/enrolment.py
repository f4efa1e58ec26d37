"""How Ironic and Nova learn of a base server's slots, and forget them."""

import subprocess
from http import HTTPStatus

from lostwax_lab import wait
from lostwax_lab.boards.base import Base
from lostwax_lab.boards.slot import Slot
from lostwax_lab.boards.spec import USER
from lostwax_lab.errors import ApiError, LabError
from lostwax_lab.network import TENANT
from lostwax_lab.openstack import compute
from lostwax_lab.openstack.projects import nova
from lostwax_lab.switch import fabric


def enrol(base: Base, *options: str) -> str:
    """By the product's own command. Where there is a Neutron, that switches the slots."""
    lab, spec = base.lab, base.spec
    command = [
        *(str(lab.state.run / "bin" / "openstack"), "lostwax", "enrol", spec.url),
        *(f"--username={USER}", f"--password-file={spec.password_file}"),
        f"--ca-bundle={spec.certificate}",
    ]
    if lab.cloud:
        command.append(f"--owner={lab.cloud.project_id('admin')}")
    if lab.cloud and "neutron" in lab.cloud.services:
        command += ["--network-interface=neutron", f"--physical-network={TENANT.name}"]
        for slot in base.slots:
            if not is_enrolled(slot):
                fabric.unplug(slot.spec.port)
    done = subprocess.run(
        [*command, *options],
        env=lab.client_environment("system" if lab.cloud else None),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise LabError(f"Cannot enrol {base.name}: {done.stdout}{done.stderr}".strip())
    return done.stdout


def offer_to_nova(base: Base) -> None:
    """Where there is a Nova, give it a flavor named after each resource class of the slots."""
    cloud = base.lab.cloud
    if not (cloud and "nova" in cloud.services):
        return
    records = [slot.record() for slot in base.slots]
    flavors = {flavor["name"] for flavor in cloud.client("compute").get("/flavors")["flavors"]}
    for name in {record["resource_class"] for record in records} - flavors:
        nova.add_flavor(cloud, name, name)
    for record in records:
        if record["provision_state"] == "available":
            compute.wait_until_offered(cloud, record)


def is_enrolled(slot: Slot) -> bool:
    try:
        slot.record()
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        return False
    return True


def withdraw(slot: Slot) -> None:
    """Take it out of Ironic, if it is there."""
    if not is_enrolled(slot):
        return
    wait.until(
        lambda: slot.record()["provision_state"] not in ("deploying", "deleting", "cleaning"),
        f"Ironic to finish its step on {slot.name}",
        timeout=120,
    )
    if slot.record()["provision_state"] not in ("enroll", "manageable"):
        slot.undeploy()
    slot.lab.ironic.change("DELETE", slot.name)
