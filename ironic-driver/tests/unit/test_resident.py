import pytest
from ironic.common import context, states
from ironic.conductor import task_manager

from lostwax_ironic import client
from lostwax_ironic.errors import NotFound


def set_policy(node, name):
    node.instance_info = {**node.instance_info, "lostwax_policy": name}


@pytest.fixture
def resident(conductor, service):
    """A conductor whose node's copy ended before the driver saw its OS boot."""
    set_policy(conductor.node, "resident")
    conductor.deploy()
    service.complete()
    service.change(hypervisor=client.Hypervisor("resident"))
    for _ in range(3):
        conductor.poll()
    assert (conductor.node.provision_state, conductor.phase) == (states.ACTIVE, "resident")
    return conductor


def test_the_node_keeps_its_media_and_its_key_until_it_is_undeployed(
    resident, bmc, service, published
):
    assert bmc.override == ("Cd", "Continuous")
    assert bmc.cd.inserted
    assert published()
    assert service.states == ["complete"]
    service.api.release.assert_not_called()

    resident.undeploy()
    assert service.states == ["revoked"]
    assert not published()
    assert not bmc.is_in_use


def test_a_rebuild_replaces_its_key_and_its_media(resident, bmc, service, published):
    (old,) = published()
    resident.deploy(rebuild=True)
    (new,) = published()
    assert (service.states, resident.phase) == (["revoked", "new"], "copying")
    assert new != old
    assert bmc.cd.image.endswith(new.name)


def test_status_says_whether_it_answers_and_last_error_why_it_stopped(resident, service, later):
    def shown():
        later(3600)
        resident.poll()
        status = resident.node.properties["lostwax_status"]
        return status["state"], status["stall"]

    assert shown() == ("resident", None)
    service.change(hypervisor=client.Hypervisor("resident", alive=False))
    assert shown() == ("resident", "link")
    assert resident.node.last_error is None

    service.change(error="internal error")
    shown()
    assert "internal error. The disk is whole: reboot" in resident.node.last_error
    service.change(error=None)
    shown()
    assert resident.node.last_error is None


@pytest.mark.parametrize("how", ["policy", "released", "revoked", "deleted"])
def test_it_is_seen_off(resident, bmc, service, published, how):
    if how == "policy":
        set_policy(resident.node, "vanish")
    elif how == "deleted":
        service.api.deployment.side_effect = NotFound(action="show", reason="no such thing")
    else:
        service.change(**({"policy": "vanish"} if how == "released" else {"state": "revoked"}))
    resident.poll()

    assert resident.phase == "complete"
    assert (bmc.override, bmc.cd.inserted, published()) == (("Hdd", "Continuous"), False, [])
    assert service.api.release.called == (how in ("policy", "released"))


def test_the_agent_keeps_the_boot_path_until_the_instance_gets_it_back(resident, bmc):
    url = bmc.cd.image
    resident.node.provision_state = states.RESCUE
    set_policy(resident.node, "vanish")
    bmc.cd.insert_media("http://conductor.test/agent.iso")
    resident.poll()
    assert resident.phase == "resident"
    assert bmc.cd.image.endswith("agent.iso")

    with task_manager.acquire(context.get_admin_context(), resident.node.uuid) as task:
        task.driver.rescue.unrescue(task)
    assert (bmc.override, bmc.cd.image, bmc.is_on) == (("Cd", "Continuous"), url, True)
