"""Deployments through Ironic by UEFI HTTP boot and by iPXE, with another machine listening."""

from contextlib import contextmanager, nullcontext

import pytest

from lostwax_lab.instance import Instance
from lostwax_lab.machine.hardware import MIB, Hardware
from lostwax_lab.rack import pxe

from . import disks, guest, media, neighbour

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("ipxe")]

# Two DHCP exchanges come before the hypervisor starts, and iPXE waits for IPv6 too.
SETTINGS = {"dhcp": {"dhcp_provider": "dnsmasq"}, "lostwax": {"contact_timeout": 300}}


@contextmanager
def dhcp_by_ironic(lab):
    try:
        with lab.ironic_settings(SETTINGS):
            yield
    finally:
        # A tear-down has told dnsmasq to ignore the node's address, which the next node gets.
        with lab.service_stopped("dhcp"):
            for entry in (lab.state.run / pxe.HOSTS).iterdir():
                entry.unlink()


@pytest.fixture
def node(lab, interface, nic):
    hardware = Hardware(cpus=1, nic=nic, disk_bytes=320 * MIB, network_boot=True)
    with dhcp_by_ironic(lab) if interface == "lostwax-ipxe" else nullcontext():
        node = lab.add_node(interface, hardware, boot_interface=interface)
        disks.fill_with_garbage(node.spec.disk)
        yield node
        node.remove()


@pytest.mark.parametrize(
    ("interface", "nic", "target", "option"),
    [
        ("lostwax-https", "virtio-net", "UefiHttp", "BMC HTTP boot"),
        ("lostwax-ipxe", "e1000e", "Pxe", "BMC PXE boot"),
    ],
    ids=["http", "ipxe"],
)
def test_from_the_network_to_a_native_boot(node, small, target, option):
    with neighbour.plugged_in() as listener:
        instance = Instance.deploy(node, small, background_copy=False)
        instance.wait_for_login()
        assert node.bmc.override() == (target, "Continuous")
        assert not node.bmc.media()["Inserted"]
        assert instance.console.lines_with(option)
        guest.assert_every_cpu(instance, virtualized=True)
        guest.assert_mid_copy(instance)
        neighbour.assert_key_is_secret(instance, listener)

    key, written = media.key(instance), guest.write_random(instance, "/root/kept", MIB)
    instance.set_background_copy(True)
    instance.wait_until_left()
    neighbour.assert_key_is_gone(instance, key)
    assert node.bmc.override() == ("Hdd", "Continuous")

    native = instance.reboot()
    assert not native.lines_with(option)
    assert not native.lines_with("lostwax:")
    guest.assert_every_cpu(instance, virtualized=False)
    assert guest.checksum(instance, "/root/kept") == written
