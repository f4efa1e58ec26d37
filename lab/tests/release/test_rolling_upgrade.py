"""The steps of docs/upgrading.md, around a resident hypervisor of an earlier build."""

import shutil
from functools import partial

import pytest
import requests

from lostwax_lab import paths, wait
from lostwax_lab.instance import BOOT_TIMEOUT, Instance
from lostwax_lab.machine.hardware import MIB, Hardware
from lostwax_lab.rack import conductors

from ..e2e import guest, moves, osc
from ..e2e.test_resident import report
from ..e2e.traveller import boot_id

pytestmark = pytest.mark.full

HARDWARE = Hardware(cpus=1, memory_mib=512, disk_bytes=320 * MIB, tenant_nic="e1000e")
SLOW_COPY_MS = 5000
STARTED = "Successfully started conductor"


@pytest.fixture
def installed(lab, earlier_hypervisor):
    """The file that the conductors put on boot media."""
    return shutil.copy(earlier_hypervisor, lab.state.run / "lostwax.efi")


@pytest.fixture
def restarts(lab, installed):
    """One for each of two image services and two conductors. Each returns once its own is back."""

    def first_service():
        with lab.service_stopped("images"):
            pass

    def second_service():
        second.kill()
        second.start()

    def conductor(host):
        pair.kill(host)
        log = lab.state.log(f"conductor-{host}")
        starts = log.read_text().count(STARTED)
        # Ironic counts it as alive for a while yet, so that tells nothing.
        pair.start(host)
        wait.until(lambda: log.read_text().count(STARTED) > starts, "the conductor", BOOT_TIMEOUT)

    with (
        lab.ironic_settings({"lostwax": {"hypervisor_path": installed}}),
        lab.second_replica() as second,
        conductors.pair(lab) as pair,
    ):
        yield [
            first_service,
            second_service,
            *(partial(conductor, x) for x in conductors.WEB_PORTS),
        ]


@pytest.fixture
def node(lab, restarts):
    node = lab.add_node("upgraded", HARDWARE)
    yield node
    node.remove()


def boots(node, hypervisor):
    with requests.Session() as session:
        session.trust_env = False
        media = session.get(node.bmc.media()["Image"], timeout=60)
    return hypervisor.read_bytes() in media.content


def assert_copy_goes_on(instance):
    """In the image service's eyes, and then in those of a conductor."""

    def filled():
        return instance.fresh_status()["hypervisor"]["filled_bytes"]

    def shown():
        return instance.node.record()["properties"]["lostwax_status"]

    before, shown_before = filled(), shown()
    wait.until(lambda: filled() > before, "the copy to go on", BOOT_TIMEOUT)
    wait.until(lambda: shown() != shown_before, "a conductor to follow it", BOOT_TIMEOUT, 1)
    guest.assert_mid_copy(instance)


def test_an_instance_notices_nothing(lab, earlier_hypervisor, installed, restarts, node, small):
    slowly = {"lostwax_policy": "resident", "lostwax_write_interval_ms": SLOW_COPY_MS}
    instance = Instance.deploy(node, small, **slowly)
    instance.wait_for_login()
    instance.wait_for_ssh()
    assert boots(node, earlier_hypervisor)
    boot, written = boot_id(instance), {}

    for number, restart in enumerate(restarts):
        written[f"/root/{number}"] = guest.write_random(instance, f"/root/{number}", MIB)
        restart()
        assert_copy_goes_on(instance)

    def assert_unharmed():
        record = node.record()
        assert (record["provision_state"], record["last_error"]) == ("active", None)
        assert boot_id(instance) == boot
        assert {path: guest.checksum(instance, path) for path in written} == written
        instance.run("sha256sum -c /srv/payload.sha256")
        guest.assert_every_cpu(instance, virtualized=True)

    shutil.copy(paths.hypervisor(), installed)
    lab.ironic.set_field(node.spec.uuid, "instance_info/lostwax_write_interval_ms", 0)
    moves.settle(instance)
    for restart in restarts:
        restart()
    report(instance)
    assert_unharmed()

    # What the earlier build saves, this one takes up.
    osc.run(node, "lostwax", "checkpoint", "create", "--wait", then=["earlier"])
    moves.settle(instance)
    osc.run(node, "lostwax", "restore", "--wait", then=["earlier"])
    instance.follow(node)
    moves.settle(instance)
    assert boots(node, paths.hypervisor())
    assert_unharmed()
