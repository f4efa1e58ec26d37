import pytest
import sushy
from ironic.common import states


@pytest.mark.parametrize(
    ("state", "stays_on"), [(states.RESCUING, True), (states.UNRESCUING, False)]
)
def test_only_a_rescued_node_runs_on_when_the_agents_cd_goes(task, bmc, state, stays_on):
    bmc.cd.insert_media("http://images.test/agent.iso")
    bmc.system.power_state = sushy.PowerState.ON
    task.node.provision_state = state
    task.driver.boot.clean_up_ramdisk(task)
    assert (bmc.is_on, bmc.cd.inserted) == (stays_on, False)
