"""Guests that are the small one with something added, for the slow tests and the benchmarks."""

import shutil
from pathlib import Path

from lostwax_lab.guests import disk, programs, small
from lostwax_lab.guests.commands import run
from lostwax_lab.guests.small import Trees

BULK_PAYLOAD_BYTES = 512 * disk.MIB


def small_4kn(image: Path, work: Path) -> None:
    """For a disk with 4096-byte sectors."""
    Trees.make(work).write(image, sector=4096)


def bulk(image: Path, work: Path) -> None:
    """With a payload so large that its copy outlasts a benchmark's measurements."""
    trees = Trees.make(work, payload_bytes=BULK_PAYLOAD_BYTES)
    trees.write(image, small.DISK_BYTES + BULK_PAYLOAD_BYTES)


def toolbox(image: Path, work: Path) -> None:
    """With kexec, nvme-cli, KVM, the AoE driver, and the programs in files/toolbox."""
    trees = Trees.make(work, ["kexec-tools", "nvme-cli"], ["aoe", "kvm_amd"])
    for name in ("kexec", "nvme"):
        programs.copy(trees.packages, trees.root, name)
    for source in (disk.FILES / "toolbox").glob("*.c"):
        run("gcc", "-static", "-s", "-O2", "-o", trees.root / "usr/bin" / source.stem, source)
    trees.write(image)


def xen(image: Path, work: Path) -> None:
    """As the paravirtualized dom0 of Xen, which the firmware starts."""
    trees = Trees.make(work, ["xen-hypervisor-4.17-amd64"])
    shutil.copy(next(trees.packages.glob("boot/xen-*.efi")), trees.esp / "xen.efi")
    _overlay(trees, "xen")
    # The serial port is Xen's.
    inittab = trees.root / "etc/inittab"
    inittab.write_text(inittab.read_text().replace("ttyS0", "hvc0"))
    trees.write(image)


def memtest(image: Path, work: Path) -> None:
    """Boots memtest86+, which has no disk driver and takes no interrupt."""
    trees = Trees.make(work, ["memtest86+"])
    shutil.copy(trees.packages / "boot/memtest86+x64.efi", trees.esp / "memtest.efi")
    _overlay(trees, "memtest")
    trees.write(image)


def probe(image: Path, work: Path) -> None:
    """No OS: only the program in files/probe."""
    esp, root, program = work / "esp", work / "root", work / "probe.o"
    (esp / "EFI/BOOT").mkdir(parents=True)
    root.mkdir()
    freestanding = ("-ffreestanding", "-fpie", "-mgeneral-regs-only", "-mno-red-zone")
    bare = ("-fno-asynchronous-unwind-tables", "-fno-ident", "-fno-stack-protector")
    sources = sorted((disk.FILES / "probe").iterdir())
    run("gcc", "-O1", *freestanding, *bare, "-r", "-Wl,-z,noexecstack", "-o", program, *sources)
    as_uefi = ("-m", "i386pep", "--subsystem", "10", "--entry", "start", "-s")
    run("ld", *as_uefi, "-o", esp / "EFI/BOOT/BOOTX64.EFI", program)
    disk.assemble(image, small.DISK_BYTES, esp, [disk.pack(root, work / "root.tar")], work)


def _overlay(trees: Trees, name: str) -> None:
    shutil.copytree(disk.FILES / name / "esp", trees.esp, dirs_exist_ok=True)
