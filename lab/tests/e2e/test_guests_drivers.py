"""A guest that takes its disk controller apart mid-copy, step after step on one deployment.

Its root is in memory, so that nothing holds the disk. Each step ends with a write into blocks that
are still unfilled, and with all that was ever written being read back.
"""

import re
from contextlib import contextmanager

import pytest

from lostwax_lab import wait
from lostwax_lab.image import Image
from lostwax_lab.instance import BOOT_TIMEOUT
from lostwax_lab.machine.hardware import MIB, Hardware

from . import disks, guest
from .disks import BLOCK
from .tenant import AREA, DISK_BYTES, Tenant, add_scratch

pytestmark = pytest.mark.full

DRIVERS = {"ahci": "ahci", "nvme": "nvme", "ide": "ata_piix"}
BARS = {"ahci": 5, "nvme": 0, "ide": 4}
CONFIG_FIRST_BAR = 0x10
FORMAT = "nvme format --force /dev/nvme0n1"


@pytest.fixture(scope="session")
def toolbox(built_guests, tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    in_ram, path = folder / "in-ram.raw", folder / "toolbox.raw"
    disks.with_kernel_options(built_guests["toolbox"].path, in_ram, "root_in_ram=1 pci=realloc")
    add_scratch(in_ram, path)
    in_ram.unlink()
    yield Image.read(path)
    path.unlink()


class Tinkerer(Tenant):
    def __init__(self, node, image):
        # So slow that the copy, whenever it is on, leaves the scratch partition unfilled.
        super().__init__(node, image, lostwax_write_interval_ms=1000)
        self.controller = node.spec.hardware.controller
        self.run = self.instance.run
        self._entry = self.device.replace("/dev/", "/sys/class/block/")

    def _filled_bytes(self):
        return self.instance.fresh_status()["hypervisor"]["filled_bytes"]

    @contextmanager
    def step(self):
        """The copy runs during a step, and must go on after it."""
        self.instance.set_background_copy(True)
        yield
        before = self._filled_bytes()
        wait.until(lambda: self._filled_bytes() > before, "the copy to go on", BOOT_TIMEOUT)
        self.instance.set_background_copy(False)

        served = self.instance.fresh_status()["served_bytes"]
        self.write()
        assert self.instance.status()["served_bytes"] - served > AREA // 2
        self.verify()
        guest.assert_every_cpu(self.instance, virtualized=True)

    @contextmanager
    def driver_unloaded(self):
        driver = DRIVERS[self.controller]
        self.run(f"rmmod {driver}; test ! -e {self.device}")
        yield
        self.run(f"modprobe {driver}; until test -e {self.device}; do usleep 100000; done")

    def reload_driver(self):
        with self.step(), self.driver_unloaded():
            pass

    def move_bar(self):
        """With the address cleared and the device forgotten, Linux gives it another."""
        function = re.findall(r"0000:\w\w:\w\w\.\w", self.run(f"realpath {self._entry}"))[-1]
        device = f"/sys/bus/pci/devices/{function}"
        before = self._bar(function)
        if before.get("mem_type_64"):
            # It has the lowest address above 4 GiB, and would get that again if it still fitted.
            self.run(f"echo 20@{function} > /sys/bus/pci/resource_alignment")
        with self.step(), self.driver_unloaded():
            self.run(
                f"dd if=/dev/zero of={device}/config bs=4 conv=notrunc "
                f"seek={CONFIG_FIRST_BAR // 4 + before['bar']} "
                f"count={2 if before.get('mem_type_64') else 1}; "
                f"echo 1 > {device}/remove; echo 1 > /sys/bus/pci/rescan"
            )
        assert self._bar(function)["address"] not in (before["address"], -1)

    def _bar(self, function):
        """By the emulator's word. The address of a BAR that is off is -1."""
        (bus,) = self.node.ask_emulator("query-pci")
        (device,) = (
            d for d in bus["devices"] if function.endswith(f"{d['slot']:02x}.{d['function']}")
        )
        (bar,) = (part for part in device["regions"] if part["bar"] == BARS[self.controller])
        return bar

    def kexec(self, options=""):
        with self.step():
            self.instance.console = self.instance.console.from_now()
            self.run(
                "mount -r -t vfat $(findfs LABEL=ESP) /mnt; "
                "kexec --kexec-file-syscall --load /mnt/vmlinuz --initrd=/mnt/initrd "
                f'--command-line="$(cat /proc/cmdline) {options}"; umount /mnt; '
                "(sleep 1; kexec --exec) > /dev/null 2>&1 &"
            )
            self._settle_in()
        assert not self.instance.console.lines_with("lostwax: version"), "it was a reboot"

    def clear(self, *options):
        """Ranges that begin and end inside chunks. This disk reads zeros after a TRIM."""
        filled, unfilled = self._written[-1], self._areas_used
        self._areas_used += 1
        for area in (filled, unfilled):
            start, length = area * AREA + 5 * BLOCK, MIB + 3 * BLOCK
            extent = f"--offset {start} --length {length} {self.device}"
            self.run(f"/usr/bin/blkdiscard {' '.join(options)} {extent}; sync {self.device}")
            self._model[start : start + length] = bytes(length)
        self._written.remove(filled)
        self.verify()

    def reset_nvme_amid_writes(self):
        with self.step():
            self.start("--rate_iops=10", "--end_fsync=1")
            self.run("for _ in 1 2 3; do nvme reset /dev/nvme0; done")
            self.finish()

    def leave(self):
        self.node.lab.images.request(
            "PATCH",
            f"/v1/deployments/{self.instance.id}",
            {"moderation": {"write_interval_ms": None}},
        )
        self.complete()

    def reboot(self):
        assert not self.instance.reboot().lines_with("lostwax: ")
        self.verify()


@pytest.fixture
def tinkerer(request, rack, toolbox):
    """One that has been through what every controller allows."""
    hardware = Hardware(controller=request.param, disk_bytes=DISK_BYTES)
    tinkerer = Tinkerer(rack(f"drivers-{request.param}", hardware), toolbox)
    tinkerer.reload_driver()
    tinkerer.clear()
    tinkerer.move_bar()
    return tinkerer


@pytest.mark.parametrize("tinkerer", ["ahci"], indirect=True)
def test_kexec_and_then_kvm_after_a_native_boot(tinkerer):
    tinkerer.kexec()
    assert tinkerer.instance.attempt("modprobe kvm_amd; kvm-sum 1000").returncode
    tinkerer.leave()
    tinkerer.reboot()
    assert int(tinkerer.run("modprobe kvm_amd; kvm-sum 1000")) == sum(range(1001))


@pytest.mark.parametrize("tinkerer", ["nvme"], indirect=True)
def test_write_zeroes_resets_format_and_kexec(tinkerer):
    assert int(tinkerer.run("cat /sys/block/nvme0n1/queue/write_zeroes_max_bytes"))
    tinkerer.clear("--zeroout")
    tinkerer.reset_nvme_amid_writes()
    with tinkerer.step():
        assert "NVMe status" in tinkerer.instance.attempt(FORMAT).stderr
    tinkerer.kexec()
    tinkerer.leave()
    # So it was not the disk that refused.
    tinkerer.run(FORMAT)


@pytest.mark.parametrize("tinkerer", ["ide"], indirect=True)
def test_kexec_into_a_kernel_that_uses_pio(tinkerer):
    tinkerer.kexec("libata.dma=0")
    modes = re.findall(r"ata\d+\.\d+: configured for (\w+)", tinkerer.run("dmesg"))
    assert modes
    assert all(mode.startswith("PIO") for mode in modes)
    tinkerer.leave()


def test_the_registers_answer_every_kind_of_instruction(rack, toolbox):
    """Linux lets a program map them only while no driver has them."""
    tinkerer = Tinkerer(rack("mmio-forms", Hardware(disk_bytes=DISK_BYTES)), toolbox)

    def trapped():
        return tinkerer.instance.fresh_status()["hypervisor"]["exits_by_reason"]["disk_register"]

    with tinkerer.step(), tinkerer.driver_unloaded():
        before = trapped()
        forms = tinkerer.run("mmio-forms /sys/bus/pci/devices/0000:00:1f.2/resource5").splitlines()
        assert forms
        assert all(form.endswith(": right") for form in forms)
        assert trapped() - before >= len(forms)
    tinkerer.leave()
