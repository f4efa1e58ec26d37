"""Something dies at each phase of a migration. At most one copy runs, and afterwards one does."""

import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import pytest

from lostwax_lab import wait
from lostwax_lab.faults.partition import unheard, unplugged
from lostwax_lab.machine.console import LOGIN_PROMPT
from lostwax_lab.migration.transfer import TIMEOUT
from lostwax_lab.migration.witness import Witness
from lostwax_lab.network import MANAGEMENT, shape

from . import guest, moves
from .traveller import HARDWARE, boot_id

pytestmark = pytest.mark.full

PHASES = ("waiting", "disk", "memory", "paused", "resumed")
FAULTS = ("source", "destination", "link", "service", "conductor")

OUTAGE = 45
"""Seconds. Enough for a node to restart, give up on the image service, and try its own disk."""
GO = 2
"""Seconds into a pause at which the source has said all, and does not yet ask for an abort."""


def reach(phase, source, deployment, destination, hold):
    """Start a migration, and return in that phase. What keeps it there ends with `hold`."""
    lab, slot = source.lab, destination.spec.slot
    if phase == "waiting":
        hold.enter_context(unheard(slot))
        moves.request(source, destination, deployment)
        wait.until(destination.bmc.powered, "the destination's power", TIMEOUT)
        return
    hold.callback(shape, MANAGEMENT.port(slot))
    shape(MANAGEMENT.port(slot), "100mbit")
    moves.request(source, destination, deployment)
    moves.wait_for_step(source, deployment, "disk" if phase == "disk" else "memory")
    if phase == "paused":
        # The source pauses only while the service answers it. So the destination's request for
        # the hand-over is first lost, and then waits in the socket of a frozen service.
        with unheard(slot):
            moves.wait_for_step(source, deployment, "paused")
            time.sleep(GO)
            hold.enter_context(lab.service_frozen("images"))
    elif phase == "resumed":
        hold.close()
        moves.wait_for_step(source, deployment, "resumed")
    else:
        shape(MANAGEMENT.port(slot), "2mbit")


@contextmanager
def power_cut(node):
    """The power is back at once, which gives a wrong boot every chance."""
    node.bmc.reset("ForceOff")
    node.bmc.reset("On")
    yield


def fault_of(name, source, destination):
    return {
        "source": lambda: power_cut(source),
        "destination": lambda: power_cut(destination),
        "link": lambda: unplugged(source.spec.slot),
        "service": lambda: source.lab.service_stopped("images"),
        "conductor": lambda: source.lab.service_stopped("ironic"),
    }[name]()


def allowed_ends(phase, fault):
    if phase == "resumed":
        return {"done"}
    if phase in ("disk", "memory") and fault in ("source", "destination"):
        return {"failed"}
    return {"done", "failed"}


@pytest.fixture(scope="class", params=PHASES)
def phase(request):
    return request.param


class TestOneCopyIsLeft:
    """A tenant goes through all faults of a phase, from whichever node the last has left it on."""

    @pytest.fixture(scope="class")
    @classmethod
    def setting(cls, rack, light, phase):
        nodes = moves.pair(rack, phase, replace(HARDWARE, faulty_disk=True))
        tenant = moves.deploy(nodes[0], light)
        tenant.write()
        yield tenant, nodes
        tenant.node.undeploy()

    @pytest.mark.parametrize("fault", FAULTS)
    def test_after(self, lab, setting, phase, fault):
        tenant, pair = setting
        instance, before = tenant.instance, moves.belongings(tenant.node)
        source, destination = nodes = pair if pair[0] is tenant.node else pair[::-1]
        moves.settle(instance)
        deployment, first_boot = instance.id, boot_id(instance)
        consoles = {node: node.console.from_now() for node in nodes}
        tenant.start("--time_based", f"--runtime={TIMEOUT}", "--do_verify=0", "--rate_iops=20")

        with Witness(instance.address, nodes) as witness, ExitStack() as hold:
            reach(phase, source, deployment, destination, hold)
            with fault_of(fault, source, destination):
                time.sleep(OUTAGE)
                hold.close()
            record = moves.wait_for_end(source)
            owner, other = (destination, source) if record["state"] == "done" else nodes
            instance.follow(owner, consoles[owner])
            moves.assert_at_rest(owner, other, before)
            instance.wait_for_ssh()
            witness.wait_for_answer()

        assert witness.speakers() == [node.name for node in dict.fromkeys([source, owner])]
        assert LOGIN_PROMPT not in consoles[other].text()

        # A destination that restarts before the copy has nothing to lose.
        holders = {"source": source} | ({} if phase == "waiting" else {"destination": destination})
        if owner is holders.get(fault):
            assert boot_id(instance) != first_boot
            tenant.quieten()
        else:
            assert boot_id(instance) == first_boot
            instance.run("killall fio || true; while pidof fio; do sleep 0.2; done")
        if phase == "paused" and owner is source:
            instance.run("dmesg -c")  # Its clocks ran on, so Linux has called the pause a stall.
        tenant.verify()
        tenant.write()
        guest.assert_every_cpu(instance, virtualized=True)

        assert record["state"] in allowed_ends(phase, fault), record
        assert bool(record["error"]) == (record["state"] == "failed"), record
        assert moves.shown(destination)["state"] == record["state"]
        working = lab.images.get("/v1/deployments?state=complete")["deployments"]
        uuids = [node.spec.uuid for node in nodes]
        assert [each["id"] for each in working if each["node"] in uuids] == [instance.id]
        assert (instance.id == deployment) == (owner is source)
