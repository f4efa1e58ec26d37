"""A fenced node that is booted round its hypervisor, and the operator's way back."""

import pytest

from lostwax_lab import cluster, wait
from lostwax_lab.instance import BOOT_TIMEOUT, Instance
from lostwax_lab.machine.console import LOGIN_PROMPT
from lostwax_lab.network import TENANT

from .moves import settle

pytestmark = pytest.mark.full

# Longer than a start of the firmware and the hypervisor, also on a busy host.
WINDOW_SECONDS = 60


def wait_for_fence(node, **expected):
    def shown():
        fence = node.record()["properties"]["lostwax_status"]["fence"]
        is_in_force = fence["epoch_in_force"] == fence["epoch"]
        return is_in_force and expected.items() <= fence.items()

    wait.until(shown, f"a fence in force with {expected}", BOOT_TIMEOUT, interval=1)


def power_on(node):
    node.lab.ironic.change("PUT", node.spec.uuid, "/states/power", {"target": "power on"})
    wait.until(lambda: not node.record()["target_power_state"], "the power request", BOOT_TIMEOUT)


def test_a_node_that_runs_without_its_hypervisor_is_off_until_the_operator_says(lab, rack, light):
    node = rack("fail-closed", cluster.HARDWARE)
    uuid = node.spec.uuid
    cluster.vouch(node)
    with lab.ironic_settings({"lostwax": {"fence_silence_timeout": WINDOW_SECONDS}}):
        instance = Instance.deploy(node, light, lostwax_fence=True)
        instance.wait_for_login()
        settle(instance)
        wait_for_fence(node, addresses=[str(node.tenant_address)], networks=[])
        lab.ironic.set_field(uuid, "driver_info/lostwax_fence_networks", str(TENANT.subnet))
        wait_for_fence(node, networks=[str(TENANT.subnet)])
        instance.wait_for_ssh()
        instance.run("sync")

        console = node.console.from_now()
        node.bmc.reset("ForceOff")
        node.bmc.set_override("Hdd", "Continuous")
        node.bmc.reset("On")
        console.wait_for(LOGIN_PROMPT, BOOT_TIMEOUT)
        assert not any(node.virtualized())
        wait.until(lambda: not node.bmc.powered(), "the power-off", BOOT_TIMEOUT, interval=1)
        assert "hypervisor was silent" in node.record()["maintenance_reason"]
        wait_for_fence(node, closed=True)
        power_on(node)
        assert not node.bmc.powered()

        lab.ironic.change("DELETE", uuid, "/maintenance")
        wait_for_fence(node, closed=False)
        console = node.console.from_now()
        power_on(node)
        console.wait_for(LOGIN_PROMPT, BOOT_TIMEOUT)
        assert all(node.virtualized())
        instance.wait_for_ssh()
        assert not node.record()["maintenance"]
