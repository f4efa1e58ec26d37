"""A tenant who works on through migrations, in one ssh session, and checks all that it does."""

import hashlib
import random
import struct
from contextlib import contextmanager
from uuid import UUID

from lostwax_lab.machine import variables
from lostwax_lab.machine.hardware import MIB, Hardware
from lostwax_lab.migration.session import Session

from . import disks, dmesg, guest
from .disks import BLOCK, SECTOR
from .tenant import AREA, AREAS, PARTITION

HARDWARE = Hardware(memory_mib=512, disk_bytes=320 * MIB, tenant_nic="e1000e")

VARIABLE = variables.Name("LabNote", UUID("6c6f7374-7761-4878-8c61-622d6e6f7465"))
_EFIVARS = "/sys/firmware/efi/efivars"
_VARIABLE_FILE = f"{_EFIVARS}/{VARIABLE.text}-{VARIABLE.vendor}"
# efivarfs asks the firmware at each read, and makes a variable's file immutable.
_MOUNT_EFIVARS = (
    f"modprobe efivarfs; grep -q efivarfs /proc/mounts || mount -t efivarfs none {_EFIVARS}"
)

_ZEROS_MIB = 8
_CHURNED = (AREAS - 1) * AREA
"""The area of the scratch partition that a `Tenant` would use last."""

# Each round writes its own number at a modest rate, and then reads all of it back.
_START = """
head -c {zeros} /dev/zero > /tmp/zeros
memcheck /tmp/memory 16 {pace} > /tmp/memory.log 2>&1 &
memory=$!
churn() {{
    round=0
    until test -e /tmp/enough; do
        fio --name=churn --thread --filename={device} --offset={offset} --size={size} \
            --ioengine=libaio --iodepth=4 --direct=1 --bs={block} --rw=randwrite --rate_iops=,150 \
            --verify=pattern --verify_pattern=$(printf '"%08d"%%o' $round) --verify_fatal=1 \
            --verify_state_save=0 > /tmp/churn.log 2>&1 || return
        echo $((round += 1)) >> /tmp/churn.rounds
    done
}}
rm -f /tmp/enough; : > /tmp/churn.rounds
churn &
disk=$!
progress() {{ echo $(wc -l < /tmp/memory.log) $(wc -l < /tmp/churn.rounds); }}
explain() {{ tail -n 2 /tmp/memory.log; head -n 12 /tmp/churn.log; false; }}
alive() {{ kill -0 $memory && kill -0 $disk || explain; }}
"""
# The pass or round that was under way at a move must end, and memcheck needs one more to have
# looked at every page since.
_GO_ON = """
set -- $(progress)
passes=$(($1 + 2)) rounds=$(($2 + 1))
while set -- $(progress); test $1 -lt $passes -o $2 -lt $rounds && alive; do sleep 0.5; done
alive
"""
_STOP = """
touch /tmp/enough; kill $memory
wait $memory && wait $disk || explain
"""


def soil(node):
    """Give a node that is off other garbage, in RAM and on its disk, than any other has."""
    node.fill_memory_with_garbage()
    disks.fill_with_garbage(node.spec.disk, random.Random(f"disk of {node.name}").randbytes(MIB))


def fingerprint(disk):
    """A digest for each MiB of a physical disk, but for those that a `Traveller` keeps writing."""
    churned = disks.partitions(disk)[PARTITION]["start"] * SECTOR + _CHURNED
    return {
        at // MIB: hashlib.md5(disks.read(disk, at, MIB)).hexdigest()
        for at in range(0, disk.stat().st_size, MIB)
        if not churned - MIB < at < churned + AREA
    }


def boot_id(shell):
    return shell.run("cat /proc/sys/kernel/random/boot_id")


def write_variable(shell, text):
    header = "".join(f"\\{byte:03o}" for byte in struct.pack("<I", variables.Attributes.USUAL))
    shell.run(
        f"{_MOUNT_EFIVARS}; test ! -e {_VARIABLE_FILE} || chattr -i {_VARIABLE_FILE}; "
        f"printf '{header}%s' {text} | dd of={_VARIABLE_FILE} bs=1k iflag=fullblock status=none"
    )


def read_variable(shell):
    return shell.run(f"{_MOUNT_EFIVARS}; cat {_VARIABLE_FILE} > /tmp/note && tail -c +5 /tmp/note")


class Traveller:
    def __init__(self, tenant, session, pace):
        self.tenant, self.session = tenant, session
        self.boot_id = boot_id(session)
        session.run(
            _START.format(
                zeros=_ZEROS_MIB * MIB,
                pace=pace,
                device=tenant.device,
                offset=_CHURNED,
                size=AREA,
                block=BLOCK,
            )
        )
        session.run("until grep -qs pass /tmp/memory.log || ! alive; do sleep 0.2; done; alive")
        self._uptime = self._read_uptime()
        self._warnings = self._read_warnings()

    def _read_uptime(self):
        return float(self.session.run("cat /proc/uptime").split()[0])

    def _read_warnings(self):
        return dmesg.warnings(self.session.run("dmesg -r"))

    def check(self):
        """That it is the same boot, that nothing in it has noticed, and that it works on."""
        assert boot_id(self.session) == self.boot_id
        before, self._uptime = self._uptime, self._read_uptime()
        assert self._uptime > before
        self.session.run(_GO_ON)
        self.session.run(f"head -c {_ZEROS_MIB * MIB} /dev/zero | cmp - /tmp/zeros")
        self.tenant.verify()
        new_warnings = self._read_warnings()[len(self._warnings) :]
        assert not new_warnings, "\n".join(new_warnings)

    @contextmanager
    def moving(self):
        """Around a migration, at the end of which the instance has been followed."""
        self.tenant.write()
        before = fingerprint(self.tenant.node.spec.disk)
        yield
        self.check()
        guest.assert_every_cpu(self.tenant.instance, virtualized=True)
        after = fingerprint(self.tenant.node.spec.disk)
        assert [mib for mib in before if before[mib] != after[mib]] == []


@contextmanager
def travelling(tenant, pages_per_second=1024, spin=False):
    """The checkers run for the length of the block, and must end well."""
    with Session(tenant.instance) as session:
        yield Traveller(tenant, session, f"{pages_per_second} {'spin' * spin}")
        session.run(_STOP)
