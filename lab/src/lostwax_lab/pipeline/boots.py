"""An image's boots, in a lab of their own, each from new firmware settings to an ssh login."""

import json
import multiprocessing
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path

from lostwax_lab import host, lab, wait
from lostwax_lab.boards import enrolment
from lostwax_lab.boards.slot import Slot
from lostwax_lab.boards.spec import Equipment
from lostwax_lab.clients.http import Json
from lostwax_lab.errors import GuestError, LabError, WaitError
from lostwax_lab.image import Image
from lostwax_lab.imagecheck import Status
from lostwax_lab.instance import Guest, Machine, config_drive
from lostwax_lab.machine.hardware import Hardware
from lostwax_lab.node import Node
from lostwax_lab.pipeline.results import Case, Results, timed

_VM = Hardware(controller="virtio-blk-pci", memory_mib=2048)
_VIRTUAL = {"vm": _VM, "secure-boot": replace(_VM, secure_boot=True)}
_METAL = {each: replace(_VM, controller=each) for each in ("ahci", "nvme", "ide")}

_NODES = _VIRTUAL | _METAL
_BOARD = "board"

TARGETS = (*_NODES, _BOARD)
USUAL_TARGETS = ("vm", "ahci", "nvme", _BOARD)

_PROFILE_TIMEOUT = 300
_LIST_PACKAGES = """
if command -v dpkg-query >/dev/null; then
    dpkg-query --show --showformat='${db:Status-Status} ${Package} ${Version}\\n' |
        sed -n 's/^installed //p'
elif command -v rpm >/dev/null; then
    rpm --query --all --queryformat='%{NAME} %{EVR}\\n' | sort
fi
"""


@dataclass
class Booted:
    packages: str | None = None
    profile: Json | None = None


def run(
    image: Image, targets: tuple[str, ...], timeout: int, output: Path, results: Results
) -> Booted:
    """In a child, since a process that has entered a lab can publish nothing."""
    ours, theirs = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(
        target=_boot_all, args=(image, targets, timeout, output, theirs)
    )
    child.start()
    theirs.close()
    booted = None
    try:
        with suppress(EOFError):
            while isinstance(message := ours.recv(), Case):
                results.add(message)
            booted = message
        child.join()
    finally:
        child.terminate()
        child.join()
    if booted is None:
        with results.step("lab", "run"):
            raise LabError("The lab ended before the boots did.")
    return booted or Booted()


def _boot_all(
    image: Image, targets: tuple[str, ...], timeout: int, output: Path, parent: Connection
) -> None:
    booted = Booted()
    with (
        suppress(KeyboardInterrupt),
        timed("lab", "run", parent.send),
        lab.private("pipeline") as rack,
    ):
        for target in targets:
            with _racked(rack, target, image) as machine:
                try:
                    _boot(target, machine, image, timeout, booted, parent.send)
                finally:
                    shutil.copy(machine.console.log, output / f"console-{target}.log")
    parent.send(booted)


@contextmanager
def _racked(rack: lab.Lab, target: str, image: Image) -> Iterator[Node | Slot]:
    """After an error the lab ends, and takes the machine along."""
    size = image.roomy_disk_bytes
    if target == _BOARD:
        equipment = Equipment(cpus=_VM.cpus, memory_mib=_VM.memory_mib, volume_bytes=size)
        base = rack.add_base("base", equipment)
        enrolment.enrol(base)
        yield base.boards[0]
        enrolment.withdraw(base.boards[0])
        base.remove()
    else:
        node = rack.add_node(target, replace(_NODES[target], disk_bytes=size))
        yield node
        node.remove()


def _boot(
    target: str,
    machine: Node | Slot,
    image: Image,
    timeout: int,
    booted: Booted,
    report: Callable[[Case], None],
) -> None:
    instance = None
    with timed("boot", target, report):
        if isinstance(machine, Node) and target in _VIRTUAL:
            started = _start_natively(machine, image)
        else:
            started = _stream(machine, image)
        _log_in(started, image, timeout)
        instance = started
    if not instance:
        return
    if target not in _VIRTUAL and not booted.profile:
        with timed("record", "boot-profile", report):
            path = f"/v1/images/{instance.status()['image']}/profile"
            chunks = wait.until(
                lambda: machine.lab.images.get(path)["chunks"], "the profile", _PROFILE_TIMEOUT, 1
            )
            booted.profile = {"chunks": chunks}
    # On metal this comes second, so that what it reads stays out of the profile.
    if booted.packages is None:
        booted.packages = ""
        with timed("record", "packages", report):
            booted.packages = instance.run(_LIST_PACKAGES.strip())
        report(_growth(instance, image))


def _growth(instance: Guest[Machine], image: Image) -> Case:
    kib = instance.attempt("df -Pk / | awk 'NR == 2 {print $2}'").stdout.strip()
    if kib.isdigit() and int(kib) * 1024 > image.virtual_bytes:
        return Case("check", "root-grows", Status.PASSED)
    cure = "Put it last on the disk, and install cloud-init and growpart."
    return Case("check", "root-grows", Status.WARNING, f"The root did not grow.\nCure: {cure}")


def _stream(machine: Machine, image: Image) -> Guest[Machine]:
    instance = Guest.deploy(machine, image)
    instance.wait_until_active()
    return instance


def _start_natively(node: Node, image: Image) -> Guest[Machine]:
    """As Nova's libvirt driver would: on virtio, with the config drive as a CD."""
    host.run(
        "qemu-img", "convert", "-n", "--target-is-zero", "-O", "raw", image.path, node.spec.disk
    )
    folder = node.spec.folder / "drive" / "openstack" / "latest"
    folder.mkdir(parents=True)
    documents = config_drive(node, node.name)
    documents["meta_data"]["uuid"] = node.spec.uuid
    for name, document in documents.items():
        (folder / f"{name}.json").write_text(json.dumps(document))
    iso = node.spec.folder / "drive.iso"
    host.run(
        "xorriso", "-as", "mkisofs", "-R", "-J", "-V", "config-2", "-o", iso, folder.parents[1]
    )
    node.bmc.insert(node.lab.publish(iso, f"{node.name}.iso"))
    node.lab.ironic.set_field(node.name, "extra/ssh_user", image.user)
    node.bmc.reset("On")
    return Guest(node)


def _log_in(instance: Guest[Machine], image: Image, timeout: int) -> None:
    try:
        instance.wait_for_ssh(timeout)
    except WaitError as error:
        hint = f"The user was {image.user}: --user names another."
        raise GuestError(f"{error} {hint} {instance.console.ending()}") from None
    name = instance.run("uname -n").partition(".")[0]
    if name != instance.node.name:
        raise GuestError(f"The guest calls itself {name!r}, and not as its config drive says.")
