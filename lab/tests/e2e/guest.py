"""Looking at the machine from inside the small guest."""

import hashlib
import re

from lostwax_lab.machine.hardware import MIB

SIGNATURE_LEAF = 0x4C57_0000
SIGNATURE = b"Lostwax thin"
EXTENSIONS = {"amd": (0x8000_0001, 1 << 2), "intel": (1, 1 << 5)}
"""The leaf that has SVM or VMX, and its bit of ECX."""

TRACING = "/sys/kernel/tracing"
_MOUNT_TRACING = f"test -e {TRACING}/trace || mount -t tracefs none {TRACING}"


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def under_hypervisor(instance):
    """For each online CPU by number, whether CPUID on that CPU shows the hypervisor."""
    leaf, bit = EXTENSIONS[instance.node.spec.hardware.cpu_vendor]
    listing = instance.run(
        "for cpu in $(awk '/^processor/ {print $3}' /proc/cpuinfo); do printf '%s ' $cpu; "
        f"for leaf in {SIGNATURE_LEAF} {leaf}; do "
        "dd if=/dev/cpu/$cpu/cpuid bs=16 count=1 skip=$leaf iflag=skip_bytes status=none; "
        "done | xxd -p -c 32; done"
    )
    found = {}
    for line in listing.splitlines():
        cpu, registers = line.split()
        signature, features = bytes.fromhex(registers[:32]), bytes.fromhex(registers[32:])
        signed = signature[4:] == SIGNATURE
        is_offered = bool(int.from_bytes(features[8:12], "little") & bit)
        assert signed != is_offered, f"CPU {cpu}: signature {signed}, but extension {is_offered}"
        found[int(cpu)] = signed
    return found


def assert_every_cpu(instance, *, virtualized):
    """The guest and the emulator must agree."""
    cpus = range(instance.node.spec.hardware.cpus)
    assert under_hypervisor(instance) == dict.fromkeys(cpus, virtualized)
    assert instance.node.virtualized() == [virtualized for _ in cpus]


def assert_mid_copy(instance):
    status = instance.status()
    assert status["state"] == "streaming"
    assert status["hypervisor"]["filled_bytes"] < status["hypervisor"]["total_bytes"]


def set_online(instance, cpu, online):
    instance.run(f"echo {int(online)} > /sys/devices/system/cpu/cpu{cpu}/online")


def nmis(instance):
    """How many the guest has taken, on all of its CPUs."""
    return sum(
        int(word) for word in instance.run("grep NMI: /proc/interrupts").split() if word.isdigit()
    )


def checksum(instance, path):
    """A file's SHA-256 as the disk holds it, not as the page cache does."""
    return instance.run(f"sync; echo 3 > /proc/sys/vm/drop_caches; sha256sum {path}").split()[0]


def write_random(instance, path, size):
    """Write a file durably, and return the SHA-256 of what was meant to go into it."""
    return instance.run(
        f"head -c {size} /dev/urandom > /tmp/new; cp /tmp/new {path}; sync; "
        "sha256sum /tmp/new; rm /tmp/new"
    ).split()[0]


def network_controllers(instance):
    """The PCI vendor of each Ethernet controller, after a fresh scan of the bus."""
    return instance.run(
        "echo 1 > /sys/bus/pci/rescan; for device in /sys/bus/pci/devices/*; do "
        "if grep -q 0x0200 $device/class; then cat $device/vendor; fi; done"
    ).split()


def reserved_memory(instance):
    """The firmware's reserved ranges within RAM, as (start, length)."""
    listing = instance.run(
        "for e in /sys/firmware/memmap/*; do echo $(cat $e/start $e/end $e/type); done"
    )
    ranges = []
    for line in listing.splitlines():
        start, last, kind = line.split(maxsplit=2)
        if kind == "Reserved" and int(last, 16) < instance.node.spec.hardware.memory_mib * MIB:
            ranges.append((int(start, 16), int(last, 16) + 1 - int(start, 16)))
    return ranges


def with_queue_depth(instance, depth, script):
    """Run a silent script, and return the ATA commands that it caused.

    At depth 1, libata stops using NCQ.
    """
    own = f"{TRACING}/instances/ata"
    output = instance.run(
        f"{_MOUNT_TRACING}; sync; echo {depth} > /sys/block/sda/device/queue_depth; "
        f"mkdir {own}; echo 1 > {own}/events/libata/ata_qc_issue/enable; {script}; "
        f"echo $(grep -o 'cmd=[A-Z_]*' {own}/trace | sort -u); rmdir {own}"
    )
    return {word.removeprefix("cmd=ATA_CMD_") for word in output.split()}


def stop_writing(instance):
    """Make the root read-only. Returns each sector that the traced kernel has ever written."""
    trace = instance.run(
        f"{_MOUNT_TRACING}; mount -o remount,ro /; sync; "
        f"grep -e entries-in-buffer -e ': 8,0 F*[WDN]' {TRACING}/trace"
    )
    kept, recorded = re.search(r"entries-written: (\d+)/(\d+)", trace).groups()
    assert kept == recorded, "the kernel's trace buffer overflowed"
    return {
        sector
        for start, count in re.findall(r"\) (\d+) \+ (\d+)", trace)
        for sector in range(int(start), int(start) + int(count))
    }
