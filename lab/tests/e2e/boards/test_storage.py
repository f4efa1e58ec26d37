"""A volume store that is full, and one whose base server crashes."""

from http import HTTPStatus

import pytest

from lostwax_lab import host, network, wait
from lostwax_lab.errors import ApiError
from lostwax_lab.instance import BOOT_TIMEOUT
from lostwax_lab.machine import volatile_disk
from lostwax_lab.machine.hardware import GIB, MIB
from lostwax_lab.rack import namespace

from ..tenant import BLOCKS, DISK_BYTES, Tenant
from . import steps

pytestmark = pytest.mark.full

NBD_PORT = 10809


def in_lab(lab, *command):
    """Mounts that the lab's services see, and that end with it."""
    supervisor = f"--target={namespace.supervisor_pid(lab.state)}"
    return host.run("nsenter", supervisor, "--mount", "--pid", *command)


def test_a_full_store_refuses_volumes_and_holds_writes(lab, bases, light):
    pool = lab.state.run / "pools" / "full"
    pool.mkdir(parents=True)
    in_lab(lab, "mount", "-t", "tmpfs", "-o", "size=320M", "pool", pool)
    board, other = bases("full", boards=2, capacity_bytes=GIB + 512 * MIB).boards
    guest = steps.boot(board, light)
    guest.wait_until_whole(BOOT_TIMEOUT)
    with pytest.raises(ApiError) as refusal:
        other.bmc.create_volume()
    assert refusal.value.status == HTTPStatus.INSUFFICIENT_STORAGE

    # The pool was promised more than its file system has, which something else now fills.
    guest.run("head -c 8388608 /dev/urandom > /tmp/new")
    in_lab(lab, "sh", "-c", 'cat /dev/zero > "$0" || true', pool / "other")
    write = steps.Job(guest, "dd if=/tmp/new of=/dev/vda bs=1M seek=512 oflag=direct conv=fsync")
    log = lab.state.log(board.base.name)
    wait.until(lambda: "full" in str(board.bmc.system()["Status"]), f"trouble ({log})", 120)
    assert write.is_running()

    in_lab(lab, "rm", pool / "other")
    write.finish()
    guest.run("dd if=/dev/vda bs=1M skip=512 count=8 iflag=direct status=none | cmp - /tmp/new")
    assert board.bmc.backend()["FailedRequests"] == 0
    wait.until(lambda: board.bmc.system()["Status"]["Health"] == "OK", "the trouble to end", 120)


@pytest.fixture
def target(lab, tmp_path):
    """An NBD server's file. What a connection has not flushed when it ends is lost."""
    file = tmp_path / "target.raw"
    with file.open("wb") as opened:
        opened.truncate(DISK_BYTES)
    listen = ("--ipaddr", network.LOOPBACK, "--port", NBD_PORT, "--pidfile", tmp_path / "ready")
    serve = ("--foreground", *listen, "python", volatile_disk.__file__, f"file={file}")
    lab.add_service("nbdkit", [host.program("nbdkit"), *serve])
    wait.until((tmp_path / "ready").exists, "nbdkit to listen", 60)
    yield file
    lab.remove_service("nbdkit")
    file.unlink()


def test_a_crash_of_the_base_loses_nothing_that_was_flushed(target, bases, light):
    address = f"nbd://{network.LOOPBACK}:{NBD_PORT}/"
    base = bases("crash", targets=(address,), volume_bytes=DISK_BYTES)
    tenant = Tenant.of(steps.boot_unfilled(base.boards[0], light))
    guest, verdict = tenant.instance, target.with_suffix(".lost")

    def crash_amid_writes():
        tenant.write()
        volatile_disk.DiskFaults(survivors=volatile_disk.Survivors.NONE).save(target)
        tenant.start("--time_based", f"--runtime={BOOT_TIMEOUT}", "--do_verify=0")
        steps.await_requests(tenant.node, 2 * BLOCKS)
        verdict.unlink(missing_ok=True)
        base.crash()
        wait.until(lambda: verdict.exists() and verdict.read_text(), "the cache to be lost", 60)
        # A back end can die alone, so it leaves nothing in the cache of its connection.
        assert volatile_disk.lost_bytes(target) == 0
        guest.console = guest.console.from_now()
        base.boot()
        guest.console.wait_for("login:", BOOT_TIMEOUT)
        tenant.quieten()
        tenant.verify()

    crash_amid_writes()
    assert guest.fill()
    steps.finish_fill(guest)
    crash_amid_writes()
