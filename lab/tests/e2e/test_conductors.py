"""Two conductors on MariaDB, each with its own web server. The node's is killed at each stage."""

import pytest

from lostwax_lab import network, paths, wait
from lostwax_lab.instance import BOOT_TIMEOUT, Instance
from lostwax_lab.machine.console import LOGIN_PROMPT
from lostwax_lab.machine.hardware import MIB, Hardware
from lostwax_lab.rack import conductors

from . import guest
from .source import held_back

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def pair(lab):
    with conductors.pair(lab) as pair:
        yield pair


@pytest.fixture
def node(lab, pair):
    node = lab.add_node("orphan", Hardware(cpus=1, memory_mib=512, disk_bytes=512 * MIB))
    yield node
    node.remove()


def hosts(node):
    """The node's conductor, and the other one."""
    first = node.record()["conductor"]
    (second,) = set(conductors.WEB_PORTS) - {first}
    return first, second


def deployments_of(node):
    return {each["id"] for each in node.lab.images.deployments() if each["node"] == node.spec.uuid}


def test_a_death_in_the_midst_of_a_step_leaves_no_key(lab, pair, node, small):
    first, _ = hosts(node)
    with held_back(paths.hypervisor()) as media:
        # The conductor waits for the BMC, and the BMC for this server.
        lab.ironic.set_field(node.spec.uuid, "driver_info/external_http_url", media.server)
        instance = Instance.deploy(node, small)
        wait.until(lambda: instance.raise_if_failed() and media.downloads, "the BMC", BOOT_TIMEOUT)
        pair.kill(first)
    assert instance.status()["state"] == "new"

    def cleaned_up():
        record = node.record()
        phase = record["driver_internal_info"]["lostwax_phase"]
        return phase == "revoked" and not record["reservation"] and record

    record = wait.until(cleaned_up, "the other conductor to clean up", BOOT_TIMEOUT, interval=1)
    assert record["provision_state"] == "deploy failed"
    assert "conductor" in record["last_error"]
    assert instance.status()["state"] == "revoked"
    assert (node.bmc.powered(), node.bmc.media()["Inserted"]) == (False, False)
    pair.start(first)


def test_the_other_conductor_carries_on(lab, pair, node, small):
    def wait_for_media_of(host):
        def inserted():
            instance.raise_if_failed()
            return (node.bmc.media()["Image"] or "").startswith(pair.web_url(host))

        wait.until(inserted, f"the media of {host}", BOOT_TIMEOUT, interval=1)

    uuid = node.spec.uuid
    first, second = hosts(node)
    earlier = deployments_of(node)
    # Until the second kill, so that the node cannot be active by then.
    network.MANAGEMENT.set_forwarding(node.spec.slot, False)

    with held_back(small.path) as source:
        instance = Instance.deploy(node, small, background_copy=False, **source.info)
        waiting = lab.ironic.wait_for_state(uuid, "wait call-back")
        assert waiting["deploy_step"]["step"] == "import_image"
        pair.kill(first)
        source.go.set()
        wait_for_media_of(second)
    assert source.downloads == 1

    assert lab.ironic.wait_for_state(uuid, "wait call-back")["deploy_step"]["step"] == "deploy"
    pair.kill(second)
    network.MANAGEMENT.set_forwarding(node.spec.slot, True)
    powered_on_at = node.powered_on_at()
    wait.until(lambda: instance.status()["hypervisor"], "the hypervisor", BOOT_TIMEOUT)
    pair.start(first)
    instance.wait_for_login()
    wait_for_media_of(first)

    written = guest.write_random(instance, "/root/kept", MIB)
    pair.start(second)
    pair.kill(first)
    wait_for_media_of(second)
    guest.assert_mid_copy(instance)
    assert node.powered_on_at() == powered_on_at

    console = instance.console.from_now()
    lab.ironic.change("PUT", uuid, "/states/power", {"target": "rebooting"})
    console.wait_for(LOGIN_PROMPT, BOOT_TIMEOUT)
    lab.ironic.set_field(uuid, "instance_info/lostwax_background_copy", value=True)
    instance.wait_until_left(BOOT_TIMEOUT)

    assert guest.checksum(instance, "/root/kept") == written
    assert node.bmc.override() == ("Hdd", "Continuous")
    assert deployments_of(node) - earlier == {instance.id}
