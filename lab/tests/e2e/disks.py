"""Looking at disks from outside the node."""

import os
import random
import re
import shutil
import subprocess

from lostwax_lab.machine.hardware import MIB

SECTOR = 512
BLOCK = 4096
GARBAGE = random.Random("garbage").randbytes(MIB)
"""Repeated over a whole disk. No sector of it is zeros."""


def tool(name, *arguments, stdin=None):
    program = shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin")
    assert program, f"{name} is not installed"
    done = subprocess.run([program, *arguments], input=stdin, capture_output=True, check=False)
    assert done.returncode == 0, f"{name} failed: {done.stdout.decode()}{done.stderr.decode()}"
    return done.stdout


def fill_with_garbage(disk, garbage=GARBAGE):
    with disk.open("r+b") as file:
        for _ in range(disk.stat().st_size // MIB):
            file.write(garbage)
        # Or else the guest's first flush would wait for all of this.
        file.flush()
        os.fsync(file.fileno())


def is_all_garbage(disk):
    with disk.open("rb") as file:
        return all(piece == GARBAGE for piece in iter(lambda: file.read(MIB), b""))


def read(disk, offset, length):
    with disk.open("rb") as file:
        return os.pread(file.fileno(), length, offset)


def partitions(disk):
    """The table's entries by number, with `start` and `size` in sectors."""
    rows = re.findall(rb"^ +(\d+) +(\d+) +(\d+) ", tool("sgdisk", "--print", disk), re.MULTILINE)
    return {
        int(n): {"start": int(start), "size": int(last) + 1 - int(start)} for n, start, last in rows
    }


def table_signatures(disk):
    """Which partition tables a firmware would find on the physical disk."""
    last = disk.stat().st_size - SECTOR
    marks = {
        "mbr": (SECTOR - 2, b"\x55\xaa"),
        "gpt": (SECTOR, b"EFI PART"),
        "backup gpt": (last, b"EFI PART"),
    }
    return {name for name, (at, mark) in marks.items() if read(disk, at, len(mark)) == mark}


def root_file_system(disk):
    """The guests' root, named as the programs of e2fsprogs take it."""
    return f"{disk}?offset={partitions(disk)[2]['start'] * SECTOR}"


def read_file(disk, path):
    return tool("debugfs", "-R", f"cat {path}", root_file_system(disk))


def remove_file(disk, path):
    """Its blocks become zeros."""
    tool("debugfs", "-w", "-R", f"rm {path}", root_file_system(disk))
    tool("e2fsck", "-fy", "-E", "discard", root_file_system(disk))


def with_kernel_options(small, copy, options):
    """Copy the small guest, and add to its kernel's command line."""
    with_line(small, copy, "loader/entries/small.conf", f"options {options}")


def with_line(small, copy, path, line):
    """Copy the small guest, and add a line to a file of its EFI system partition."""
    tool("cp", "--sparse=always", small, copy)
    esp = f"{copy}@@{partitions(copy)[1]['start'] * SECTOR}"
    text = tool("mtype", "-i", esp, f"::{path}") + f"{line}\n".encode()
    tool("mcopy", "-o", "-i", esp, "-", f"::{path}", stdin=text)


def sectors_unlike_view(instance):
    """The sectors of the physical disk that differ from the image service's view."""
    unlike = set()
    compared = 0
    for offset, wanted in instance.node.lab.images.view_data(instance.id):
        found = read(instance.node.spec.disk, offset, len(wanted))
        compared += len(wanted)
        if found != wanted:
            unlike.update(
                (offset + at) // SECTOR
                for at in range(0, len(wanted), SECTOR)
                if found[at : at + SECTOR] != wanted[at : at + SECTOR]
            )
    assert compared, "the view is empty"
    return unlike


def view_range(instance, kind):
    (found,) = (part for part in instance.node.lab.images.view(instance.id) if part.kind == kind)
    return found
