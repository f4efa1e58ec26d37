"""A QEMU that knows nothing of Lostwax, beside `lostwax-middleware`."""

import json
import shutil

import pytest

from lostwax_lab import host, paths, standalone, wait
from lostwax_lab.instance import BOOT_TIMEOUT, Guest
from lostwax_lab.machine.console import Console
from lostwax_lab.network import MAX_NODES, TENANT

from . import steps

pytestmark = pytest.mark.full

PLACE = MAX_NODES - 1
MIDDLEWARE = "plain-middleware"


class PlainVm:
    name = "plain"
    tenant_mac = TENANT.mac(PLACE)
    tenant_address = TENANT.address(PLACE)

    def __init__(self, lab, image):
        self.lab = lab
        self.folder = folder = lab.state.run / self.name
        self.console = Console(lab.state.log("plain-console"))
        self.console.log.touch()
        (folder / "data").mkdir(parents=True)
        host.run("cp", "--sparse=always", image.path, folder / "disk")
        shutil.copy(host.FIRMWARE_VARS, folder / "variables")
        (folder / "drive").write_bytes(standalone.config_drive_image(self))

    def start_middleware(self):
        folder = self.folder
        self.lab.add_service(
            MIDDLEWARE,
            [
                *(paths.program("lostwax-middleware"), "--socket", f"{self.name}/vsock"),
                *("--folder", folder / "data", "--module", "tables", "--quota", steps.QUOTA),
                *("--metrics", folder / "metrics"),
            ],
        )
        wait.until(self.module_pid, f"the module (see {self.lab.state.log(MIDDLEWARE)})", 120)

    def pids(self):
        file = self.folder / "metrics"
        metrics = json.loads(file.read_text()) if file.exists() else {"Modules": {}}
        parts = {"channel": metrics.get("Channel"), **metrics["Modules"]}
        return {name: part["ProcessId"] for name, part in parts.items() if part}

    def module_pid(self):
        return self.pids().get("tables")

    def power_on(self):
        """Paths are relative to the lab's run folder."""
        name, memory = self.name, f"{steps.MEMORY_MIB}M"
        self.lab.add_service(
            name,
            [
                *(host.program("qemu-system-x86_64"), "-nodefaults", "-display", "none"),
                *("-accel", "tcg", "-cpu", "EPYC,-svm,check=off"),
                *("-object", f"memory-backend-memfd,id=ram,size={memory},share=on"),
                *("-m", memory, "-machine", "q35,memory-backend=ram"),
                *("-drive", f"if=pflash,format=raw,readonly=on,file={host.FIRMWARE_CODE}"),
                *("-drive", f"if=pflash,format=raw,file={name}/variables"),
                *("-drive", f"if=virtio,format=raw,file={name}/disk"),
                *("-drive", f"if=virtio,format=raw,readonly=on,file={name}/drive"),
                *("-netdev", f"tap,id=net,ifname={TENANT.port(PLACE)},script=no,downscript=no"),
                *("-device", f"virtio-net-pci,netdev=net,mac={self.tenant_mac},romfile="),
                *("-chardev", f"file,id=serial,path={self.console.log},append=on"),
                *("-serial", "chardev:serial"),
                *("-chardev", f"socket,id=channel,path={name}/vsock"),
                *("-device", "vhost-user-vsock-pci,chardev=channel"),
            ],
        )

    def power_off(self):
        self.lab.remove_service(self.name)


@pytest.fixture
def vm(lab, mariadb):
    TENANT.add_port(PLACE)
    machine = PlainVm(lab, mariadb)
    yield machine
    machine.power_off()
    lab.remove_service(MIDDLEWARE)
    for pid in machine.pids().values():
        lab.kill(pid)
    TENANT.remove_port(PLACE)
    shutil.rmtree(machine.folder)


def test_no_commit_is_lost_with_the_module_or_the_vm(lab, vm):
    vm.start_middleware()
    vm.power_on()
    vm.console.wait_for("login:", BOOT_TIMEOUT)
    guest = Guest(vm, user="root")
    ledger = steps.new_ledger(guest)

    def kill_module():
        lab.kill(vm.module_pid())

    def kill_supervisor_too():
        lab.remove_service(MIDDLEWARE)
        kill_module()
        vm.start_middleware()

    for blow in (kill_module, kill_supervisor_too):
        steps.strike(ledger, blow)
    steps.crash(guest, ledger, vm.power_off, vm.power_on)
