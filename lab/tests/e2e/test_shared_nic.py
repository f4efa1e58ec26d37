"""Deploying over the tenant's own NIC, with the management NIC's cable pulled."""

from dataclasses import replace

import pytest

from lostwax_lab import standalone, wait
from lostwax_lab.migration import resident
from lostwax_lab.network import MANAGEMENT, TENANT

from . import disks, guest, traffic
from .traveller import HARDWARE, boot_id

pytestmark = pytest.mark.full

HYPERVISOR = TENANT.subnet[5]
MACHINES = {
    "e1000": replace(HARDWARE, cpus=2, tenant_nic="e1000"),
    "e1000e": replace(HARDWARE, cpus=1, tenant_nic="e1000e"),
}


@pytest.fixture(params=MACHINES.values(), ids=MACHINES)
def instance(request, lab, light):
    node = lab.add_machine("shared", request.param)
    disks.fill_with_garbage(node.spec.disk)
    MANAGEMENT.set_forwarding(node.spec.slot, False)
    image = standalone.import_image(lab, light)
    deployment = standalone.create_deployment(node, image, background_copy=False)
    console = resident.boot(
        node,
        deployment,
        share="yes",
        mac=node.tenant_mac,
        address=f"{HYPERVISOR}/{TENANT.subnet.prefixlen}",
        gateway=TENANT.rack_address,
    )
    yield resident.Resident(node, deployment, console)
    node.bmc.reset("ForceOff")
    lab.images.discard(deployment)
    node.unrack()


def received_bytes(instance):
    """As its IP layer counts them, which has whatever the driver got."""
    counts = instance.run("grep IpExt: /proc/net/netstat").splitlines()
    return int(dict(zip(*(line.split() for line in counts), strict=True))["InOctets"])


def fetched_bytes(instance):
    return instance.fresh_status()["hypervisor"]["filled_bytes"]


def test_the_guest_and_the_hypervisor_share_a_card_until_it_leaves(instance):
    instance.wait_for_login()
    instance.wait_for_ssh()
    boot = boot_id(instance)
    traffic.assert_bulk_arrives(instance)

    received, fetched = received_bytes(instance), fetched_bytes(instance)
    instance.run("cat /usr/bin/* /usr/lib/*/*.so* > /dev/null")
    received, fetched = received_bytes(instance) - received, fetched_bytes(instance) - fetched
    assert received < fetched / 100

    # A report must come while the interface is down, and again with no driver at all.
    driver = instance.node.spec.hardware.tenant_nic
    for script in ("ip link set $nic down; ip address flush dev $nic", f"rmmod {driver}"):
        traffic.interrupt(instance, script, instance.fresh_status, f"modprobe {driver}")
    traffic.move_registers(instance)
    guest.assert_mid_copy(instance)

    instance.set_background_copy(True)
    wait.until(lambda: instance.raise_if_failed()["completed"], "the copy to end", 600)
    instance.node.lab.images.request("POST", f"/v1/deployments/{instance.id}/release")
    instance.wait_until_left()
    traffic.assert_bulk_arrives(instance)
    assert boot_id(instance) == boot
    traffic.reload_driver(instance)
