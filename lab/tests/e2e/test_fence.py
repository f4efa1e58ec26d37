"""A fence on each card that can have one. What it drops gets through once the rules allow it."""

import socket
from contextlib import suppress
from dataclasses import replace

import pytest

from lostwax_lab import wait
from lostwax_lab.errors import DeployError
from lostwax_lab.network import TENANT

from . import disks, traffic
from .machines import Machines, migrate
from .traveller import HARDWARE, boot_id

pytestmark = pytest.mark.full

CARDS = ("e1000", "e1000e")
PEER, STRANGER = TENANT.subnet[2], TENANT.subnet[3]
STOLEN_ADDRESS = TENANT.subnet[4]
STOLEN_MAC = TENANT.mac(99)
_ETH_P_ALL = 3


def rules(addresses=(), peers=(), macs=()):
    """The rack is an allowed network, so that ssh works. It stands for the other hosts too."""
    return {
        "addresses": [str(each) for each in addresses],
        "macs": list(macs),
        "peers": [{"address": str(each), "mac": TENANT.rack_mac} for each in peers],
        "networks": [str(TENANT.rack_address)],
    }


def enforce(instance, peers=(PEER,), addresses=(), macs=()):
    fence = rules([instance.address, *addresses], peers, macs)
    instance.node.lab.images.request("PATCH", f"/v1/deployments/{instance.id}", {"fence": fence})

    def is_in_force():
        fence = instance.raise_if_failed()["fence"]
        return fence["epoch_in_force"] == fence["epoch"]

    wait.until(is_in_force, "the rules to be in force", 120)


def wait_for_drops(instance, reason):
    wait.until(lambda: instance.status()["fence"]["drops"][reason], f"drops of {reason}", 60)


def reaches(instance, address, options=""):
    return instance.attempt(f"ping -c 1 -W 3 {options} {address}").returncode == 0


def leaks(instance, mark, act):
    """Whether the act puts a frame with these bytes on the cable."""
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as port:
        port.bind((TENANT.port(instance.node.spec.slot), _ETH_P_ALL))
        act()
        with suppress(BlockingIOError):
            while True:
                frame, origin = port.recvfrom(128, socket.MSG_DONTWAIT)
                if origin[2] != socket.PACKET_OUTGOING and mark in frame:
                    return True
    return False


def sends_from_stolen_address(instance):
    instance.run(traffic.on_nic(instance, f"ip address replace {STOLEN_ADDRESS}/32 dev $nic"))
    return leaks(
        instance, STOLEN_ADDRESS.packed, lambda: reaches(instance, PEER, f"-I {STOLEN_ADDRESS}")
    )


def sends_from_stolen_mac(instance):
    become = "ip link set $nic down; ip link set $nic address {} up"
    script = (
        f"{become.format(STOLEN_MAC)}; ping -c 5 -W 1 {PEER}; "
        f"{become.format(instance.node.tenant_mac)}; ip address flush dev $nic"
    )
    mark = bytes.fromhex(STOLEN_MAC.replace(":", ""))
    return leaks(instance, mark, lambda: traffic.interrupt(instance, script))


@pytest.fixture(scope="module", autouse=True)
def neighbours(lab):
    for address in (PEER, STRANGER):
        TENANT.set_host(address, present=True)
    yield
    for address in (PEER, STRANGER):
        TENANT.set_host(address, present=False)


@pytest.fixture(scope="class")
def machines(lab, light):
    machines = Machines(lab, light, keep=False)
    yield machines
    machines.close()


@pytest.fixture(scope="class", params=CARDS)
def instance(request, machines):
    hardware = replace(HARDWARE, cpus=1, tenant_nic=request.param)
    instance = machines.source(hardware, fence=rules(), background_copy=False)
    instance.wait_for_login()
    yield instance
    # Once migrated, it would run on with the MAC and the address that the next source gets.
    machines.close()


class TestAFencedInstance:
    """In order, on one boot."""

    def test_is_fenced_during_the_copy(self, instance):
        with pytest.raises(OSError, match=r"No route|timed out"):
            socket.create_connection((str(instance.address), 22), timeout=5)
        enforce(instance)
        instance.wait_for_ssh()
        assert reaches(instance, PEER)
        assert not reaches(instance, STRANGER)
        assert instance.status()["state"] == "streaming"
        wait_for_drops(instance, "inbound")
        wait_for_drops(instance, "destination")

    def test_moves_data_and_follows_new_rules_as_a_resident(self, instance):
        instance.set_background_copy(True)
        instance.settle()
        traffic.assert_bulk_arrives(instance)
        enforce(instance, peers=[STRANGER])
        assert reaches(instance, STRANGER)
        assert not reaches(instance, PEER)

    def test_sends_only_as_itself(self, instance):
        enforce(instance)
        assert not sends_from_stolen_address(instance)
        assert not sends_from_stolen_mac(instance)
        wait_for_drops(instance, "source_address")
        wait_for_drops(instance, "source_mac")
        enforce(instance, addresses=[STOLEN_ADDRESS], macs=[STOLEN_MAC])
        assert sends_from_stolen_address(instance)
        assert sends_from_stolen_mac(instance)

    def test_stays_fenced_however_its_driver_sets_the_card_up(self, instance):
        enforce(instance)
        traffic.reload_driver(instance)
        traffic.move_registers(instance)
        # The 82574's driver then receives with packet-split descriptors.
        traffic.interrupt(instance, "ip address flush dev $nic; ip link set $nic mtu 4000")
        traffic.assert_bulk_arrives(instance)
        assert reaches(instance, PEER)
        assert not reaches(instance, STRANGER)

    def test_takes_its_fence_along(self, machines, instance):
        enforce(instance)
        boot = boot_id(instance)
        migrate(instance, machines.destination(instance.node.spec.hardware))
        assert boot_id(instance) == boot
        traffic.assert_bulk_arrives(instance)
        assert reaches(instance, PEER)
        assert not reaches(instance, STRANGER)
        enforce(instance, peers=[STRANGER])
        assert reaches(instance, STRANGER)


def test_a_nic_with_no_mediator_is_refused_before_the_disk_is_touched(machines):
    instance = machines.source(replace(HARDWARE, cpus=1, tenant_nic="rtl8139"), fence=rules())
    with pytest.raises(DeployError, match=r"10ec:8139 at 00:04\.0 cannot be fenced"):
        instance.wait_for_login()
    assert disks.is_all_garbage(instance.node.spec.disk)
