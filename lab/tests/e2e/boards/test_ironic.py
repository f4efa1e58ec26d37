"""Boards and VM slots as nodes of the lab's Ironic."""

import json

import pytest

from lostwax_lab import wait
from lostwax_lab.boards import enrolment
from lostwax_lab.boards.guest import SlotGuest
from lostwax_lab.errors import DeployError, GuestError, LabError
from lostwax_lab.machine.hardware import GIB, MIB

from .. import osc
from ..traveller import boot_id, read_variable, write_variable
from .progress import finish_copy

SECRET = "the-last-tenants-secret"
FILE = "/root/secret"


def boot(slot, image, **options):
    guest = SlotGuest.deploy(slot, image, **options)
    guest.wait_for_login()
    guest.wait_for_ssh()
    return guest


def leave_secrets(guest):
    guest.run(f"echo {SECRET} > {FILE}; sync")
    write_variable(guest, SECRET)
    assert read_variable(guest) == SECRET


def assert_no_secrets(guest):
    guest.run(f"test ! -e {FILE}")
    with pytest.raises(GuestError, match="No such file"):
        read_variable(guest)


def test_enrol_deploy_and_undeploy_to_the_next_tenant(bases, small):
    base = bases("rack", boards=1)
    (slot,) = base.slots
    enrolment.enrol(base)

    guest = boot(slot, small, hostname="first", background_copy=False)
    assert guest.run("hostname") == "first"
    assert guest.fill()["OperationName"] == "Fill"
    leave_secrets(guest)
    finish_copy(guest)
    guest.run("sha256sum -c /srv/payload.sha256")

    slot.undeploy()
    assert (base.api.volumes(), slot.bmc.powered()) == ([], False)
    assert_no_secrets(boot(slot, small, background_copy=False))


@pytest.mark.full
class TestEnrolment:
    def test_a_second_run_adds_only_what_is_new(self, lab, bases):
        base = bases("mixed", boards=1, vms=1, volume_bytes=2 * GIB)
        board, vm = base.slots
        enrolment.enrol(base, "--physical-network=tenant")
        node = board.record()
        assert (node["resource_class"], vm.record()["resource_class"]) == ("board", "board-vm")
        facts = {"cpus": 1, "memory_mb": 256, "local_gb": 2}
        assert facts.items() <= node["properties"].items()
        (port,) = lab.ironic.get(f"/v1/ports/detail?node={board.name}")["ports"]
        link = port["local_link_connection"]
        assert (port["address"], port["physical_network"]) == (board.spec.mac, "tenant")
        assert (link["switch_info"], link["port_id"]) == (base.name, board.spec.port)

        lab.ironic.provision(board.name, "manage")
        lab.ironic.wait_for_state(board.name, "manageable")
        enrolment.withdraw(vm)
        rows = json.loads(enrolment.enrol(base, "--json"))
        assert [(row["Name"], row["Provision State"], row["Outcome"]) for row in rows] == [
            (board.name, "manageable", "already enrolled"),
            (vm.name, "available", "enrolled"),
        ]

    @pytest.mark.parametrize(
        ("option", "cure"),
        [
            ("--username=nobody", "refuses the login of 'nobody'"),
            ("--conductor-group=nowhere", "No conductor of its group has the hardware type"),
            ("--conductor-ca-bundle=/no/such.pem", "/no/such.pem"),
        ],
        ids=["login", "group", "ca"],
    )
    def test_a_mistake_is_named_and_the_next_run_mends_it(self, request, bases, option, cure):
        base = bases(request.node.callspec.id)
        with pytest.raises(LabError, match=cure):
            enrolment.enrol(base, option)
        enrolment.enrol(base)
        assert base.slots[0].record()["provision_state"] == "available"


@pytest.mark.full
class TestLifeCycle:
    @pytest.fixture(scope="class")
    @classmethod
    def base(cls, bases):
        base = bases("life", boards=1, vms=1, volume_bytes=512 * MIB, capacity_bytes=GIB)
        enrolment.enrol(base)
        return base

    @pytest.fixture
    def slot(self, base):
        yield base.boards[0]
        for each in base.slots:
            each.undeploy()
        assert base.api.volumes() == []

    def test_a_rebuild_in_mid_copy_starts_afresh_at_the_nodes_size(self, lab, base, slot, small):
        guest = boot(slot, small, background_copy=False)
        leave_secrets(guest)
        first = guest.id
        assert osc.status(slot)[0]["State"] == "paused"
        # It fits the pool only once the old volume has gone.
        lab.ironic.set_field(slot.name, "properties/local_gb", 1)
        rebuilt = boot(slot, small, verb="rebuild", background_copy=False)
        assert_no_secrets(rebuilt)
        assert int(rebuilt.run("cat /sys/block/vda/size")) * 512 == GIB
        assert (lab.images.deployment(first)["state"], len(base.api.volumes())) == ("revoked", 1)

        with pytest.raises(DeployError, match=r"the pool has 0 bytes left.*raise `capacity`"):
            SlotGuest.deploy(base.vms[0], small).wait_until_active()
        lab.ironic.set_field(slot.name, "properties/local_gb", 0)

    def test_a_vm_outlives_its_conductor_and_its_node(self, lab, base, slot, small):
        (vm,) = base.vms
        guest = SlotGuest.deploy(vm, small, background_copy=False)
        wait.until(vm.bmc.powered, "the VM to start", 120)
        lab.ironic.wait_for_state(vm.name, "wait call-back")
        with lab.service_stopped("ironic"):
            pass
        guest.wait_for_login()
        guest.wait_for_ssh()
        first_boot = boot_id(guest)

        lab.ironic.change("PUT", vm.name, "/maintenance", {})
        lab.ironic.change("DELETE", vm.name)
        rows = json.loads(enrolment.enrol(base, "--json"))
        assert [row["Outcome"] for row in rows] == ["already enrolled", "has a volume"]
        lab.ironic.provision(vm.name, "adopt")
        lab.ironic.wait_for_state(vm.name, "active")
        finish_copy(guest)
        assert boot_id(guest) == first_boot

    def test_a_volume_goes_when_a_base_that_missed_the_undeploy_is_back(
        self, lab, base, slot, small
    ):
        SlotGuest.deploy(slot, small, background_copy=False).wait_until_active()
        with lab.ironic_settings({"redfish": {"connection_attempts": 1}}), base.daemon_stopped():
            lab.ironic.provision(slot.name, "deleted")
            wait.until(lambda: slot.record()["provision_state"] == "error", "the failure", 300, 1)
        wait.until(lambda: not base.api.volumes(), "the volume to go", 300, 1)
        assert not slot.bmc.powered()

    def test_an_aborted_deployment_is_off_and_revoked(self, lab, slot, small):
        guest = SlotGuest.deploy(slot, small)
        wait.until(slot.bmc.powered, "the board to start", 120)
        lab.ironic.provision(slot.name, "abort")
        wait.until(lambda: not slot.bmc.powered(), "the board to stop", 120)
        assert guest.status()["state"] == "revoked"


@pytest.mark.full
def test_a_target_is_blank_before_its_node_is_available(lab, bases, small, tmp_path):
    target = tmp_path / "target"
    with target.open("wb") as file:
        file.truncate(512 * MIB)
    base = bases("disk", volume_bytes=512 * MIB, targets=(str(target),))
    (slot,) = base.slots
    enrolment.enrol(base)
    lab.ironic.set_field(slot.name, "automated_clean", value=True)
    guest = SlotGuest.deploy(slot, small)
    guest.wait_until_active()
    guest.wait_until_whole()

    def is_blank():
        with target.open("rb") as file:
            return all(block == bytes(MIB) for block in iter(lambda: file.read(MIB), b""))

    assert not is_blank()
    slot.undeploy()
    assert is_blank()


@pytest.mark.full
@pytest.mark.parametrize(
    ("spare", "cause"),
    [(-MIB, "raise the node's properties/local_gb"), (4096, "cannot fill the volume.*too small")],
    ids=["image", "drive"],
)
def test_a_volume_that_is_too_small_is_refused(request, bases, small, spare, cause):
    base = bases(request.node.callspec.id, volume_bytes=small.virtual_bytes + spare)
    enrolment.enrol(base)
    with pytest.raises(DeployError, match=cause):
        SlotGuest.deploy(base.slots[0], small).wait_until_active()
