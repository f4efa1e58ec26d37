"""AoE on a real network: frame by frame on a cable, and as Linux's own driver uses it."""

import hashlib
import socket
import struct
import subprocess
from contextlib import contextmanager
from random import Random

import pytest

from lostwax_lab import host, paths, wait
from lostwax_lab.bench.images.ground import Ground
from lostwax_lab.instance import BOOT_TIMEOUT, Instance
from lostwax_lab.machine.hardware import MIB, Hardware
from lostwax_lab.network import JUMBO_MTU, TENANT

# Noise, a hole, and a last sector that is cut short.
CONTENT = Random(1).randbytes(3 * MIB) + bytes(MIB) + Random(2).randbytes(70_000)
SHELF, SLOT = 258, 3
DEVICE = f"/dev/etherd/e{SHELF}.{SLOT}"

ETHER_TYPE = 0x88A2
BROADCAST = b"\xff" * 6
# Destination, source, type, version and flags, error, shelf, slot, command, tag.
HEADER = struct.Struct("!6s6sHBBHBBI")
ATA, CONFIG = 0, 1


@pytest.fixture(scope="session")
def toolbox(built_guests):
    return built_guests["toolbox"]


@pytest.fixture
def ground(lab, tmp_path):
    """A store of the test's own, with one image that is exported."""
    ground = Ground(tmp_path, quick=True)
    (tmp_path / "disk.raw").write_bytes(CONTENT)
    ground.images("import", tmp_path / "disk.raw", "--name", "disk")
    ground.images("export", "disk", f"--aoe={SHELF}.{SLOT}")
    return ground


@contextmanager
def cable(mtu):
    """Two interfaces back to back. Gives a socket on one; the other is `aoe-target`."""
    host.run("ip", "link", "add", "aoe-target", "type", "veth", "peer", "name", "aoe-client")
    try:
        for end in ("aoe-target", "aoe-client"):
            host.run("ip", "link", "set", end, "mtu", str(mtu), "up")
        with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as client:
            client.bind(("aoe-client", ETHER_TYPE))
            client.settimeout(60)
            yield client
    finally:
        host.run("ip", "link", "delete", "aoe-target")


def hear_announcement(client):
    """The target's address, and how many sectors it puts in a frame."""
    frame = client.recv(JUMBO_MTU)
    to, target, *_, shelf, slot, command, tag = HEADER.unpack_from(frame)
    assert (to, shelf, slot, command, tag) == (BROADCAST, SHELF, SLOT, CONFIG, 0)
    return target, frame[HEADER.size + 4]


def read(client, target, first, sectors):
    header = HEADER.pack(target, client.getsockname()[4], ETHER_TYPE, 0x10, 0, SHELF, SLOT, ATA, 7)
    client.send(header + bytes([0x40, 0, sectors, 0x24]) + first.to_bytes(8, "little"))
    return client.recv(2 * JUMBO_MTU)[HEADER.size + 12 :]


def test_an_export_is_announced_and_follows_its_interface(ground):
    with cable(1500) as client, ground.serve("--wire=127.0.0.1:0", "--aoe=aoe-target"):
        target, sectors = hear_announcement(client)
        assert sectors == 2
        assert read(client, target, 127, 2) == CONTENT[127 * 512 : 129 * 512]

        for end in ("aoe-client", "aoe-target"):
            host.run("ip", "link", "set", end, "mtu", str(JUMBO_MTU))
        assert hear_announcement(client) == (target, 17)
        assert read(client, target, 120, 17) == CONTENT[120 * 512 : 137 * 512]


@pytest.mark.parametrize(
    ("wrapper", "interface", "cause"),
    [
        (["setpriv", "--bounding-set=-net_raw", "--inh-caps=-all"], TENANT.name, "CAP_NET_RAW"),
        ([], "absent0", "no such network interface"),
        ([], "lo", "not an Ethernet interface"),
    ],
)
def test_a_server_that_cannot_serve_aoe_says_why(lab, tmp_path, wrapper, interface, cause):
    command = [
        *(*wrapper, paths.image_service(), f"--store={tmp_path}", "serve", f"--aoe={interface}"),
        *("--http=127.0.0.1:0", "--wire=127.0.0.1:0", f"--token-file={lab.state.token}"),
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 1
    assert cause in done.stderr


@pytest.mark.full
def test_linux_finds_the_export_reads_it_whole_and_cannot_write(rack, toolbox, ground):
    node = rack("aoe", Hardware(disk_bytes=toolbox.roomy_disk_bytes))
    instance = Instance.deploy(node, toolbox, background_copy=False)
    instance.wait_for_login()
    instance.wait_for_ssh()
    padded = CONTENT + bytes(-len(CONTENT) % 512)

    def assert_whole():
        found = instance.run(f"echo 3 > /proc/sys/vm/drop_caches; sha256sum {DEVICE}")
        assert found.split()[0] == hashlib.sha256(padded).hexdigest()

    with ground.serve("--wire=127.0.0.1:0", f"--aoe={TENANT.name}"):
        instance.run("modprobe aoe")
        wait.until(
            lambda: instance.attempt(f"test -b {DEVICE}").returncode == 0, DEVICE, BOOT_TIMEOUT
        )
        assert int(instance.run(f"blockdev --getsize64 {DEVICE}")) == len(padded)
        assert_whole()

        written = instance.attempt(f"dd if=/dev/zero of={DEVICE} bs=4096 count=1 conv=fsync")
        assert written.returncode != 0
        assert "Input/output error" in written.stderr
        assert_whole()
