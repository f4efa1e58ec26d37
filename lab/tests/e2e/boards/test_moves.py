"""Cold migration among boards and VM slots. One instance goes through all of the tests in turn."""

import json
from contextlib import contextmanager

import pytest

from lostwax_lab import wait
from lostwax_lab.boards import enrolment
from lostwax_lab.boards.guest import SlotGuest

from .. import osc
from ..traveller import boot_id
from .progress import finish_copy, journal, wait_until_at_rest

pytestmark = pytest.mark.full

DIARY = "/root/diary"


class Tenant:
    """An instance, and what must stay the same wherever it is."""

    def __init__(self, guest, slots):
        self.guest, self.slots = guest, slots
        self.volume, self.mac = self.slot.bmc.volume(), self.slot.tenant_mac
        self.boot_id, self.diary = boot_id(guest), []

    @property
    def slot(self):
        return self.guest.node

    def migrate(self, *options, exits=0):
        """First it writes a line, which only a clean shutdown is sure to flush."""
        self.diary.append(f"leaving {self.slot.name}")
        self.guest.run(f"echo {self.diary[-1]} >> {DIARY}")
        return osc.run(self.slot, "lostwax", "migrate", "--json", *options, exits=exits)

    def assert_on(self, slot, outcome, rebooted=True):
        for each in self.slots:
            wait_until_at_rest(each, "active" if each is slot else "available")
            has = (self.volume, True) if each is slot else (None, False)
            assert (each.bmc.volume(), each.bmc.powered()) == has
            (port,) = each.lab.ironic.get(f"/v1/ports?node={each.name}")["ports"]
            assert port["address"] == each.tenant_mac
        assert slot.base.api.volumes() == [self.volume]
        assert [each for each in self.slots if each.tenant_mac == self.mac] == [slot]
        assert slot.record()["properties"]["lostwax_transfer"]["state"] == outcome

        guest = self.guest
        guest.follow(slot)
        guest.wait_for_ssh()
        assert guest.run(f"cat {DIARY}").splitlines() == self.diary
        addresses = guest.run("ip address")
        assert self.mac in addresses
        assert f"inet {guest.address}/" in addresses
        earlier, self.boot_id = self.boot_id, boot_id(guest)
        assert (self.boot_id != earlier) == rebooted

    @contextmanager
    def on_its_way(self, destination):
        """The volume is in the pool, and the destination's base does not answer until the end."""
        source, lab = self.slot, self.slot.lab
        # Deaf to the power button, it shuts down when the test says so.
        self.guest.run("killall acpid")
        self.migrate("--cold", "--to", destination.name)
        wait.until(lambda: source.record()["target_power_state"], "the request to shut down", 120)
        with lab.service_frozen(destination.base.name):
            self.guest.run("poweroff -d 1 > /dev/null 2>&1 &")
            wait.until(lambda: journal(source)["stage"] == "sent", "the volume's detachment", 120)
            assert source.bmc.volume() is None
            yield


def switch(slot, target):
    """Through Ironic, whose power sync would undo it otherwise."""
    slot.lab.ironic.change("PUT", slot.name, "/states/power", {"target": target})
    wait.until(lambda: slot.record()["power_state"] == target, f"{slot.name}: {target}", 120)


@pytest.fixture(scope="class")
def east(bases):
    return bases("east", boards=1, pool="shared")


@pytest.fixture(scope="class")
def west(bases):
    return bases("west", boards=1, vms=1, pool="shared")


@pytest.fixture(scope="class")
def far(bases):
    return bases("far", boards=1)


@pytest.fixture(scope="class")
def tenant(east, west, far, small):
    for base in (east, west, far):
        enrolment.enrol(base)
    guest = SlotGuest.deploy(east.boards[0], small, background_copy=False)
    guest.wait_for_login()
    guest.wait_for_ssh()
    return Tenant(guest, [*east.slots, *west.slots, *far.slots])


class TestMoves:
    def test_what_cannot_work_is_refused_and_the_instance_runs_on(self, tenant, far):
        assert "still being filled" in tenant.migrate("--cold", "--wait", exits=1).stderr
        finish_copy(tenant.guest)
        assert "cannot migrate live" in tenant.migrate("--wait", exits=1).stderr
        refused = tenant.migrate("--cold", "--to", far.boards[0].name, "--wait", exits=1)
        assert "shares the source's pool" in refused.stderr
        tenant.migrate("--cold", "--dry-run")
        tenant.assert_on(tenant.slot, "fit", rebooted=False)

    def test_board_to_board_to_vm_and_back(self, tenant, east, west):
        shown = json.loads(tenant.migrate("--cold", "--wait").stdout)
        assert shown["State"] == "done"
        tenant.assert_on(west.boards[0], "done")
        for slot in (west.vms[0], east.boards[0]):
            tenant.migrate("--cold", "--to", slot.name, "--wait")
            tenant.assert_on(slot, "done")
        assert osc.shown_state(tenant.slot) == "done"
        tenant.guest.run("sha256sum -c /srv/payload.sha256")

    def test_a_destination_that_cannot_power_on_gives_the_volume_back(self, tenant, west):
        # A base lets only one slot be on with an address.
        squatter = west.vms[0]
        own_mac = squatter.tenant_mac
        squatter.bmc.set_mac(tenant.mac)
        switch(squatter, "power on")
        try:
            failed = tenant.migrate("--cold", "--to", west.boards[0].name, "--wait", exits=1)
        finally:
            switch(squatter, "power off")
            squatter.bmc.set_mac(own_mac)
        assert "same MAC address" in failed.stderr
        tenant.assert_on(tenant.slot, "failed")

    def test_a_cancel_in_mid_move_brings_it_back(self, lab, tenant, west):
        source = tenant.slot
        with tenant.on_its_way(west.boards[0]):
            lab.ironic.provision(source.name, "abort")
            wait.until(lambda: journal(source)["cancelled"], "the driver to hear of it", 120)
        tenant.assert_on(source, "cancelled")

    def test_a_restarted_conductor_goes_on(self, lab, tenant, west):
        with tenant.on_its_way(west.boards[0]), lab.service_stopped("ironic"):
            pass
        tenant.assert_on(west.boards[0], "done")

    def test_a_drain_empties_a_board(self, tenant, east):
        osc.run(tenant.slot, "lostwax", "drain", "--cold")
        tenant.assert_on(east.boards[0], "done")

    def test_an_undeploy_in_mid_move_leaves_no_volume(self, lab, tenant, west):
        with tenant.on_its_way(west.vms[0]):
            lab.ironic.provision(tenant.slot.name, "deleted")
        for slot in tenant.slots:
            wait_until_at_rest(slot, "available")
            assert not slot.bmc.powered()
        assert west.api.volumes() == []
        assert len({slot.tenant_mac for slot in tenant.slots}) == len(tenant.slots)
