"""What the tests do with the MariaDB of a guest, which they reach over the tenant network."""

from functools import partial

from lostwax_lab.instance import BOOT_TIMEOUT
from lostwax_lab.machine.hardware import MIB

from ...sql.ledger import Ledger
from ...sql.servers import OURS, Session

QUOTA = 256 * MIB
MEMORY_MIB = 512
COMMITS = 20


def equipment(image):
    return {"memory_mib": MEMORY_MIB, "volume_bytes": image.roomy_disk_bytes}


def connect(guest):
    return Session("test", OURS, host=str(guest.address))


def new_ledger(guest):
    return Ledger(partial(connect, guest))


def has_channel(guest):
    vsock = "0x0013"
    return vsock in guest.run("cat /sys/bus/virtio/devices/*/device").split()


def strike(ledger, blow):
    """The writers must not notice."""
    ledger.errors.clear()
    with ledger.writing():
        ledger.await_commits(COMMITS)
        blow()
        ledger.await_commits(COMMITS)
    assert ledger.errors == []
    ledger.verify()


def crash(guest, ledger, blow, recover):
    """Amid commits, `blow` ends the guest. `recover` has it boot again."""
    with ledger.writing():
        ledger.await_commits(COMMITS)
        blow()
        ledger.hang_up()
    guest.console = guest.console.from_now()
    recover()
    guest.console.wait_for("login:", BOOT_TIMEOUT)
    ledger.verify()
