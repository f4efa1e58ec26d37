"""A launch through Horizon, in a browser on the host."""

import re

import pytest

from lostwax_lab.instance import Instance
from lostwax_lab.openstack import compute
from lostwax_lab.openstack.projects import neutron, nova

pytestmark = pytest.mark.full

SERVER = "from-horizon"
CHOICES = {
    "Flavor": nova.FLAVOR,
    "Networks": neutron.TENANT,
    "Key Pair": nova.KEY_PAIR,
}
USER_DATA = "#cloud-config\npackages: [nginx]"
READ_USER_DATA = "mount -r $(findfs LABEL=config-2) /mnt; cat /mnt/openstack/latest/user_data"
SLOW = "driver_info/lostwax_write_interval_ms"
ROW = "#instances tbody tr"
OVERVIEW = ".lostwax-overview"


@pytest.fixture
def node(lab, cloud):
    """Its copy is slow enough to be looked at."""
    node = lab.node("node-0")
    lab.ironic.set_field(node.spec.uuid, SLOW, 2500)
    compute.wait_until_offered(cloud, node.record())
    yield node
    compute.delete_servers(cloud, "demo")


def test_a_launch_ends_in_a_login_and_shows_its_copy(
    small_in_glance, node, dashboard, announced, screenshots
):
    image = small_in_glance("demo")
    dashboard.log_in("demo", announced.password)
    dashboard.fill_launch_dialog(SERVER, {"Source": image, **CHOICES}, USER_DATA)
    dashboard.screenshot(screenshots / "horizon-dialog.png")
    instance = Instance(node, node.console.from_now())
    dashboard.launch()

    instance.wait_for_login()
    instance.wait_for_ssh()
    assert instance.run(f"hostname -s; {READ_USER_DATA}") == f"{SERVER}\n{USER_DATA}"

    row = dashboard.wait_for_text(ROW, SERVER, "Active", "Copying disk", "%")
    dashboard.screenshot(screenshots / "horizon-list.png")
    shown = int(re.search(r"(\d+)%", row)[1])
    assert 0 < shown <= instance.status()["hypervisor"]["percent"] < 100

    dashboard.open_instance(SERVER)
    dashboard.wait_for_text(OVERVIEW, "Copying disk", "/s", " left")
    dashboard.screenshot(screenshots / "horizon-overview.png")

    node.lab.ironic.set_field(node.spec.uuid, SLOW, 0)
    instance.wait_until_left()
    dashboard.wait_for_text(OVERVIEW, "Complete", "100%", "runs on the bare machine")
    dashboard.screenshot(screenshots / "horizon-complete.png")
    assert dashboard.errors() == []
