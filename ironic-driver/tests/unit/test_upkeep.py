import uuid

import pytest
import sushy
from ironic.common import states
from ironic.conductor import manager, task_manager

from lostwax_ironic import orphans
from lostwax_ironic.client import Deployment, Hypervisor

HOUR = 3600


@pytest.mark.parametrize("cause", ["too small", "aborted"])
def test_the_cause_of_a_failure_outlives_the_power_sync(booting, service, configure, cause):
    configure("conductor", node_history=True)
    if cause == "aborted":
        booting.call("do_provisioning_action", "abort")
    else:
        service.change(error="the disk is too small")
    booting.poll()
    node = booting.node
    with task_manager.acquire(node._context, node.uuid, shared=True) as task:
        manager.do_sync_power_state(task, 0)
    node.refresh()
    assert node.last_error is None

    booting.poll()
    assert cause in node.last_error


def test_a_clean_up_that_the_bmc_failed_is_repeated(booting, bmc, service, later):
    reset = bmc.system.reset_system.side_effect
    bmc.system.reset_system.side_effect = sushy.exceptions.ConnectionError(url="b", error="down")
    service.change(error="the disk is too small")
    booting.poll()
    bmc.system.reset_system.side_effect = reset
    assert bmc.is_on

    later(31)
    booting.poll()
    assert not bmc.is_in_use
    assert "too small" in booting.node.last_error


def test_an_inherited_boot_starts_again_only_if_it_never_began(booting, bmc, service):
    booting.node.conductor_affinity = None
    booting.poll()
    booting.poll()
    assert service.states == ["revoked", "new"]

    booting.node.conductor_affinity = None
    service.change(hypervisor=Hypervisor("loader"))
    booting.poll()
    assert service.states == ["revoked", "new"]


def test_a_deployment_is_created_in_this_ironics_name(booting, service):
    creator = service.api.create_deployment.call_args.kwargs["creator"]
    assert creator == orphans.creator()
    assert " since " in creator


def test_only_our_own_orphans_are_revoked_and_only_in_time(copying, service, later):
    ours, gone = orphans.creator(), str(uuid.uuid4())
    service.change(creator=ours, node=copying.node.uuid)
    same_host = ours.replace(" since 2", " since 1")
    others = {
        "deleted node": (gone, ours),
        "lost answer": (copying.node.uuid, ours),
        "another Ironic": (gone, same_host),
        "standalone": ("rack1-07", None),
    }
    for name, (node, creator) in others.items():
        service.deployments[name] = Deployment(name, "streaming", node=node, creator=creator)
    service.api.live_deployments.side_effect = lambda: list(service.deployments.values())

    for seconds in (HOUR - 60, 61):
        copying.poll()
        later(seconds)
    assert "revoked" not in service.states
    copying.poll()

    revoked = {name for name, each in service.deployments.items() if each.state == "revoked"}
    assert revoked == {"deleted node", "lost answer"}
    assert copying.node.provision_state == states.ACTIVE


@pytest.mark.parametrize("verb", ["finish", "undeploy"])
def test_a_copy_that_the_first_release_began_is_carried_on(copying, bmc, service, verb):
    node = copying.node
    known = ("lostwax_phase", "lostwax_deployment", "lostwax_image", "lostwax_policy")
    info = node.driver_internal_info
    node.driver_internal_info = {k: info[k] for k in info if k in known or "lostwax" not in k}
    del node.driver_internal_info["lostwax_policy"]["policy"]
    copying.poll()
    assert (copying.phase, node.last_error) == ("copying", None)

    if verb == "finish":
        service.complete()
        copying.poll()
        assert (copying.phase, bmc.override[0]) == ("complete", "Hdd")
    else:
        copying.undeploy()
        assert (service.states, bmc.is_in_use) == (["revoked"], False)
