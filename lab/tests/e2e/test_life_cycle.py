"""One instance's whole life, on a disk that starts out full of garbage.

With the background copy off, the deployment stays mid-copy for as long as the tests need. Each
fixture takes the instance one stage further, so the tests stand in the order of the stages.
"""

import random
import shlex
from dataclasses import dataclass, field

import pytest

from lostwax_lab import wait
from lostwax_lab.guests.small import PAYLOAD
from lostwax_lab.instance import BOOT_TIMEOUT, Instance
from lostwax_lab.machine.console import LOGIN_PROMPT
from lostwax_lab.machine.hardware import MIB, Hardware

from . import disks, guest, osc
from .disks import BLOCK, SECTOR

HOSTNAME = "tenant-one"
PART = 16 * MIB
PATCH = random.Random("patch").randbytes(SECTOR).hex().encode()
PATCH_AT = 2 * PART + 8 * MIB + 3 * BLOCK + SECTOR
"""Inside a chunk of the large file that nothing has fetched."""

VIRTIO, INTEL = "0x1af4", "0x8086"
HYPERVISOR_TEXT = b"lostwax: "


@dataclass
class Written:
    """What the guest has written so far."""

    files: dict = field(default_factory=dict)
    sectors: set = field(default_factory=set)

    def assert_intact(self, instance):
        assert self.files
        assert {path: guest.checksum(instance, path) for path in self.files} == self.files


def root_bytes(instance):
    blocks, size = instance.run("stat -f -c '%b %S' /").split()
    return int(blocks) * int(size)


@pytest.fixture(scope="module")
def written():
    return Written()


@pytest.fixture(scope="module")
def node(lab):
    node = lab.add_node("life-cycle", Hardware(cpus=2, nic="e1000e", disk_bytes=512 * MIB))
    disks.fill_with_garbage(node.spec.disk)
    yield node
    node.remove()


@pytest.fixture(scope="module")
def booted(node, traced):
    instance = Instance.deploy(node, traced, HOSTNAME, background_copy=False)
    instance.wait_for_login()
    return instance


@pytest.fixture
def mid_copy(booted):
    yield booted
    guest.assert_mid_copy(booted)


def test_ssh_works_with_the_key_and_host_name_of_the_config_drive(mid_copy):
    key = mid_copy.node.lab.state.ssh_key.with_suffix(".pub").read_text().strip()
    assert mid_copy.run("hostname") == HOSTNAME
    assert mid_copy.run("cat /root/.ssh/authorized_keys") == key


def test_every_cpu_is_under_the_hypervisor(mid_copy):
    guest.assert_every_cpu(mid_copy, virtualized=True)


def test_a_cpu_that_comes_back_online_is_under_the_hypervisor(mid_copy):
    for _ in range(3):
        guest.set_online(mid_copy, 1, False)
        assert guest.under_hypervisor(mid_copy) == {0: True}
        guest.set_online(mid_copy, 1, True)
        guest.assert_every_cpu(mid_copy, virtualized=True)


def test_the_management_nic_is_hidden(mid_copy):
    assert guest.network_controllers(mid_copy) == [VIRTIO]


def test_the_hypervisors_memory_cannot_be_read_or_written(mid_copy, tmp_path):
    def from_outside(start, length):
        dump = tmp_path / "memory"
        mid_copy.node.ask_emulator(
            "pmemsave", {"val": start, "size": length, "filename": str(dump)}
        )
        return dump.read_bytes()

    pages = [
        (start + found) // BLOCK
        for start, length in guest.reserved_memory(mid_copy)
        if (found := from_outside(start, length).find(HYPERVISOR_TEXT)) >= 0
    ]
    assert pages, "no reserved range holds the hypervisor's text"
    for page in pages:
        before = from_outside(page * BLOCK, BLOCK)
        one_page = f"bs={BLOCK} count=1 status=none"
        seen = bytes.fromhex(mid_copy.run(f"dd if=/dev/mem skip={page} {one_page} | xxd -p"))
        assert len(seen) == BLOCK
        assert HYPERVISOR_TEXT not in seen
        mid_copy.run(f"dd if=/dev/urandom of=/dev/mem seek={page} conv=notrunc {one_page}")
        assert from_outside(page * BLOCK, BLOCK) == before


def test_the_physical_disk_has_no_partition_table(mid_copy):
    assert disks.table_signatures(mid_copy.node.spec.disk) == set()


def test_the_map_partition_reads_as_zeros_and_refuses_writes(mid_copy):
    extent = disks.view_range(mid_copy, "map")
    assert any(disks.read(mid_copy.node.spec.disk, extent.start, extent.length))
    entry = mid_copy.run(f"grep -lx {extent.start // SECTOR} /sys/block/sda/sda*/start")
    device = f"/dev/{entry.split('/')[-2]}"

    write = mid_copy.attempt(f"dd if=/dev/urandom of={device} bs={BLOCK} count=1 oflag=direct")
    assert "Input/output error" in write.stderr
    assert guest.checksum(mid_copy, device) == guest.sha256(bytes(extent.length))


@pytest.mark.parametrize(
    ("part", "depth", "commands"),
    [(0, 32, {"FPDMA_READ", "FPDMA_WRITE"}), (1, 1, {"READ", "WRITE"})],
    ids=["ncq", "non-queued"],
)
def test_unfilled_blocks_are_read_and_written(mid_copy, payload, written, part, depth, commands):
    served = mid_copy.status()["served_bytes"]
    copy = f"/root/depth-{depth}"
    issued = guest.with_queue_depth(
        mid_copy,
        depth,
        f"dd if={PAYLOAD} of={copy} bs={PART // 4} skip={part * 4} count=4 "
        "iflag=direct conv=fsync status=none",
    )
    written.files[copy] = guest.sha256(payload[part * PART : (part + 1) * PART])
    assert commands <= {command.removesuffix("_EXT") for command in issued}
    assert any("FPDMA" in command for command in issued) == (depth > 1)
    assert guest.checksum(mid_copy, copy) == written.files[copy]
    assert mid_copy.status()["served_bytes"] - served >= PART - MIB


def test_a_large_file_is_right_around_a_small_write_into_it(mid_copy, payload, written):
    mid_copy.run(
        f"printf {PATCH.decode()} | dd of={PAYLOAD} bs={len(PATCH)} seek={PATCH_AT} "
        "iflag=fullblock oflag=seek_bytes,direct conv=notrunc,fsync"
    )
    patched = payload[:PATCH_AT] + PATCH + payload[PATCH_AT + len(PATCH) :]
    written.files[PAYLOAD] = guest.sha256(patched)
    assert guest.checksum(mid_copy, PAYLOAD) == written.files[PAYLOAD]


def test_the_log_reaches_the_image_service(mid_copy):
    mid_copy.fresh_status()
    on_console = mid_copy.console.lines_with("lostwax: ")
    at_service = "\n".join(mid_copy.node.lab.images.log(mid_copy.id))
    assert on_console[0].partition("lostwax: ")[2] in at_service


def test_the_status_says_how_far_the_copy_is_and_who_holds_it_back(mid_copy):
    row, said = osc.status(mid_copy.node, "--watch", exits=3)
    assert "its background copy is off" in said
    assert (row["State"], row["Hypervisor"], row["Stale"]) == ("paused", "os", False)
    assert 0 < row["Percent"] <= mid_copy.status()["hypervisor"]["percent"] < 100
    assert (row["Policy"], row["Policy Source"]) == ("vanish", "config")
    assert row["Settings"]["background_copy"]["source"] == "instance"


@pytest.fixture(scope="module")
def grown(booted, written):
    booted.run("grow-root")
    written.files["/root/after-growth"] = guest.write_random(
        booted, "/root/after-growth", 4 * MIB + 1
    )
    return booted


def test_the_root_grows_mid_copy(grown, mid_copy, traced):
    assert root_bytes(grown) > traced.virtual_bytes
    assert disks.table_signatures(grown.node.spec.disk) == set()


@pytest.fixture(scope="module")
def rebooted(grown, written):
    written.sectors |= guest.stop_writing(grown)
    grown.reboot()
    return grown


def test_a_reboot_mid_copy_loses_nothing(rebooted, mid_copy, written, traced):
    guest.assert_every_cpu(rebooted, virtualized=True)
    written.assert_intact(rebooted)
    assert root_bytes(rebooted) > traced.virtual_bytes


@pytest.fixture(scope="module")
def left(rebooted, written):
    """The guest goes on writing while the copy ends and the hypervisor leaves."""
    writer = (
        "until test -e /tmp/stop; do head -c 300000 /dev/urandom | tee -a /root/journal; "
        "sync; usleep 200000; done | sha256sum > /tmp/sum"
    )
    rebooted.run(f"sh -c {shlex.quote(writer)} > /dev/null 2>&1 &")
    node = rebooted.node
    wait.until(lambda: osc.shown_state(node) == "paused", "the status of this boot", BOOT_TIMEOUT)
    rebooted.set_background_copy(True)
    wait.until(lambda: osc.shown_state(node) != "paused", "the status to follow", BOOT_TIMEOUT)
    osc.status(node, "--watch", "--timeout", str(BOOT_TIMEOUT))
    rebooted.wait_until_left(BOOT_TIMEOUT)
    written.files["/root/journal"] = rebooted.run(
        "touch /tmp/stop; until test -s /tmp/sum; do usleep 100000; done; cat /tmp/sum"
    ).split()[0]
    written.sectors |= guest.stop_writing(rebooted)
    return rebooted


def test_no_cpu_is_under_the_hypervisor_afterwards(left):
    guest.assert_every_cpu(left, virtualized=False)
    assert left.console.lines_with("lostwax: leaving")


def test_progress_was_announced_to_the_end(left):
    wait.until(lambda: osc.notified(left.node)[-1]["state"] == "done", "the last notification", 60)
    *earlier, last = osc.notified(left.node)
    assert (last["percent"], last["hypervisor"], last["stale_at"]) == (100, "left", None)
    assert last == left.node.record()["properties"]["lostwax_status"]
    assert {"starting", "paused"} <= {status["state"] for status in earlier}
    assert any(status["bytes_per_second"] for status in earlier)


def test_files_written_mid_copy_survive_the_copy(left, written):
    written.assert_intact(left)


def test_every_sector_that_the_guest_did_not_write_equals_the_view(left, written, traced):
    unlike = disks.sectors_unlike_view(left)
    assert sorted(unlike - written.sectors)[:20] == []
    assert unlike, "the guest's own writes must show"
    assert len(written.sectors) * SECTOR < traced.virtual_bytes * 3 // 4


def test_the_disk_has_the_tables_that_the_guest_wrote_and_no_map(left):
    disk = left.node.spec.disk
    assert b"No problems found" in disks.tool("sgdisk", "--verify", disk)
    assert disks.table_signatures(disk) == {"mbr", "gpt", "backup gpt"}
    root = disks.partitions(disk)[2]
    assert (root["start"] + root["size"]) * SECTOR == disks.view_range(left, "config_drive").start
    extent = disks.view_range(left, "map")
    assert not any(disks.read(disk, extent.start, extent.length))
    disks.tool("e2fsck", "-fn", disks.root_file_system(disk))


def test_the_node_is_handed_over_to_its_disk(left):
    record = left.node.record()
    assert (record["provision_state"], record["last_error"]) == ("active", None)
    assert left.node.bmc.override() == ("Hdd", "Continuous")
    assert not left.node.bmc.media()["Inserted"]
    assert not list(left.node.lab.state.http_root.glob("lostwax/**/*.iso"))


def test_the_guests_own_reboot_is_native(left):
    console = left.reboot()
    assert not console.lines_with("lostwax: ")
    guest.assert_every_cpu(left, virtualized=False)
    assert sorted(guest.network_controllers(left)) == [VIRTIO, INTEL]


def test_a_cold_boot_works_with_the_image_service_stopped(lab, left, written):
    left.node.shut_down(BOOT_TIMEOUT)
    with lab.service_stopped("images"):
        console = left.console.from_now()
        left.node.bmc.reset("On")
        console.wait_for(LOGIN_PROMPT, BOOT_TIMEOUT)
        written.assert_intact(left)
        guest.assert_every_cpu(left, virtualized=False)


def test_the_node_is_torn_down_and_deployed_again(left, small):
    node = left.node
    node.undeploy()
    assert not node.bmc.powered()

    again = Instance.deploy(node, small, "tenant-two")
    again.wait_for_login()
    again.wait_until_left(BOOT_TIMEOUT)
    assert again.id != left.id
    assert again.run("hostname; ls /root") == "tenant-two"
    again.run(f"sha256sum -c {PAYLOAD}.sha256")
    guest.assert_every_cpu(again, virtualized=False)
