"""A tenant who writes with fio, and a model of what its disk may then hold.

The image gets a partition of random data, which no boot reads. Each job writes small blocks into
an area of it that is still unfilled, so that it depends on fetches, and on the map being durable.
"""

import base64
import hashlib
import random
import re
import shlex
import struct
from pathlib import PurePath

from lostwax_lab import wait
from lostwax_lab.instance import BOOT_TIMEOUT, Instance
from lostwax_lab.machine.hardware import MIB
from lostwax_lab.machine.volatile_disk import DiskFaults, Survivors, lost_bytes

from . import disks, guest
from .disks import BLOCK, SECTOR

AREA = 4 * MIB
AREAS = 12
CHUNK = 64 << 10
STRIDE = 9 * BLOCK
BLOCKS = AREA // STRIDE
DISK_BYTES = 384 * MIB

PARTITION = 3
_MARK = "Lostwax!"
# The last is Linux's reading of the status with which QEMU ends an aborted NVMe command.
_DISK_ERRORS = ("Input/output error", "timed out", "Operation not supported")
_LOCKUP = re.compile(r".*(?:soft lockup|hard LOCKUP|rcu.* stall).*")


class WrongDataError(AssertionError):
    """The guest read what was neither in the image nor written, or missed a flushed write."""


def _original():
    return random.Random("scratch").randbytes(AREAS * AREA)


def numbered():
    """Other content for the partition. It is quick to move, and no two sectors are alike."""
    sectors = range(AREAS * AREA // SECTOR)
    return b"".join(f"{number:07} ".encode() * (SECTOR // 8) for number in sectors)


def add_scratch(small, copy, content=_original):
    disks.tool("cp", "--sparse=always", small, copy)
    start = copy.stat().st_size
    with copy.open("ab") as file:
        file.write(content() + bytes(MIB))
    extent = f"{PARTITION}:{start // SECTOR}:+{AREAS * AREA // SECTOR}"
    disks.tool("sgdisk", "-e", copy)
    disks.tool("sgdisk", "-n", extent, "-c", f"{PARTITION}:scratch", copy)


class Tenant:
    def __init__(self, node, image, **instance_info):
        """Deploy, and stay mid-copy. A boot profile might fetch the scratch areas ahead."""
        self._move_in(
            Instance.deploy(
                node, image, background_copy=False, lostwax_boot_profile=False, **instance_info
            )
        )

    @classmethod
    def of(cls, instance):
        """For an instance of the image `light`, however it was deployed."""
        tenant = cls.__new__(cls)
        tenant._move_in(instance, numbered)
        return tenant

    @property
    def node(self):
        return self.instance.node

    def _move_in(self, instance, content=_original):
        self.instance = instance
        self._model = bytearray(content())
        self._areas_used = 0
        self._in_doubt = set()
        self._written = []
        self._settle_in()

    def _settle_in(self):
        self.instance.wait_for_login()
        self.quieten()

    def quieten(self):
        """After each boot. With its root read-only, the guest writes only what a test asks for."""
        self.instance.wait_for_ssh()  # An Intel NIC's link comes up after the login prompt.
        entry = self.instance.run(
            "dmesg -n 7; mount -o remount,ro /; grep -lx PARTNAME=scratch /sys/class/block/*/uevent"
        )
        self.device = f"/dev/{PurePath(entry).parent.name}"
        self.instance.run(f"fio --version; sync {self.device}")

    def boot(self):
        self.instance.console = self.instance.console.from_now()
        self.node.bmc.reset("On")
        self._settle_in()

    def _fio(self, area, direction, *options):
        return shlex.join(
            [
                *("fio", f"--name=area{area}", f"--filename={self.device}", "--thread"),
                *("--ioengine=libaio", "--iodepth=8", "--direct=1", f"--bs={BLOCK}"),
                # A job that runs for a time would write one more block, if the area had room.
                *(f"--offset={area * AREA}", f"--size={BLOCKS * STRIDE}"),
                f"--io_size={BLOCKS * BLOCK}",
                f"--rw={direction}:{STRIDE - BLOCK}",
                *("--verify=pattern", f'--verify_pattern="{_MARK}"%o', "--verify_state_save=0"),
                *options,
            ]
        )

    def _with_writes(self, area):
        content = self._model[area * AREA : (area + 1) * AREA]
        for at in range(0, BLOCKS * STRIDE, STRIDE):
            pattern = _MARK.encode() + struct.pack("<Q", area * AREA + at)
            content[at : at + BLOCK] = pattern * (BLOCK // len(pattern))
        return content

    def start(self, *options):
        """Start fio on a new area. Until `finish`, any of its writes may or may not happen."""
        assert self._areas_used < AREAS, "the scratch partition is used up"
        self._job = self._areas_used
        self._areas_used += 1
        self._in_doubt.add(self._job)
        job = f"{self._fio(self._job, 'write', *options)}; echo $? > /tmp/fio.status"
        self.instance.run(f"rm -f /tmp/fio.status; sh -c {shlex.quote(job)} > /tmp/fio.log 2>&1 &")

    def finish(self, *, may_fail=False):
        """Wait for fio, which reads back what it wrote. Returns what it printed."""
        status, _, log = self.instance.run(
            "until test -s /tmp/fio.status; do usleep 100000; done; "
            "cat /tmp/fio.status /tmp/fio.log",
            BOOT_TIMEOUT,
        ).partition("\n")
        if "bad pattern" in log:
            raise WrongDataError(log)
        if status == "0":
            self._model[self._job * AREA : (self._job + 1) * AREA] = self._with_writes(self._job)
            self._in_doubt.remove(self._job)
            self._written.append(self._job)
        else:
            assert may_fail, log
            assert any(error in log for error in _DISK_ERRORS), log
        return log

    def write(self):
        """Write an area durably."""
        self.start("--end_fsync=1")
        self.finish()

    def is_waiting(self):
        """Whether fio has commands in flight."""
        inflight = self.instance.run(f"cat /sys/class/block/{PurePath(self.device).name}/inflight")
        return any(map(int, inflight.split()))

    def _read(self, area):
        return f"dd if={self.device} bs={AREA} skip={area} count=1 iflag=direct status=none"

    def _resolve(self, area):
        """Each sector of a job that was cut short holds the old data or the new."""
        found = base64.b64decode(self.instance.run(f"{self._read(area)} | base64"))
        old, new = self._model[area * AREA : (area + 1) * AREA], self._with_writes(area)
        sectors = (slice(at, at + SECTOR) for at in range(0, AREA, SECTOR))
        if wrong := [part.start for part in sectors if found[part] not in (old[part], new[part])]:
            raise WrongDataError(f"{len(wrong)} sectors of area {area}, from byte {wrong[0]}")
        self._model[area * AREA : (area + 1) * AREA] = found
        # Like any disk, this one may yet go back on what it has shown and not flushed.
        self.instance.run(f"sync {self.device}")

    def verify(self):
        """Every byte of every area that was used, and no CPU has locked up."""
        while self._in_doubt:
            self._resolve(self._in_doubt.pop())
        used = range(self._areas_used)
        sums = self.instance.run("; ".join(f"{self._read(area)} | md5sum" for area in used))
        for area, line in zip(used, sums.splitlines(), strict=True):
            wanted = hashlib.md5(self._model[area * AREA : (area + 1) * AREA]).hexdigest()
            if line.split()[0] != wanted:
                raise WrongDataError(f"area {area} is not as it was flushed")
        assert not _LOCKUP.findall(self.instance.run("dmesg"))

    def cut_power_at_a_flush(self):
        """The worst moment, and the worst order: the cache is full, and its oldest part is lost."""
        self.write()
        DiskFaults(survivors=Survivors.NEWEST, cut_at_flush_of=CHUNK).save(self.node.spec.disk)
        self.start("--fdatasync=16", "--startdelay=1")
        wait.until(lambda: not self.node.bmc.powered(), "the power to fail", BOOT_TIMEOUT)
        assert lost_bytes(self.node.spec.disk)

    def cut_power_amid_writes(self):
        self.write()
        before = self.node.disk_statistics()["wr_operations"]
        self.start("--time_based", f"--runtime={BOOT_TIMEOUT}", "--do_verify=0")
        wait.until(
            lambda: self.node.disk_statistics()["wr_operations"] > before + BLOCKS,
            "unflushed writes",
            BOOT_TIMEOUT,
        )
        self.node.bmc.reset("ForceOff")
        assert lost_bytes(self.node.spec.disk)

    def complete(self):
        """Let the copy end while fio writes, and see the hypervisor leave."""
        self.instance.set_background_copy(True)
        self.write()
        self.instance.wait_until_left(BOOT_TIMEOUT)
        self.verify_native()

    def verify_native(self):
        """By fio, by the model, and on the physical disk."""
        guest.assert_every_cpu(self.instance, virtualized=False)
        self.instance.run("; ".join(self._fio(area, "read") for area in self._written))
        self.verify()
        disk = self.node.spec.disk
        start = disks.partitions(disk)[PARTITION]["start"] * SECTOR
        if disks.read(disk, start, len(self._model)) != self._model:
            raise WrongDataError("the physical disk is not what the guest saw")
        disks.tool("e2fsck", "-fn", disks.root_file_system(disk))
