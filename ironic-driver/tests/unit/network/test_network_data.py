import pytest
from ironic.common import context
from ironic.conductor import task_manager

from lostwax_ironic import network_data
from lostwax_ironic.errors import BadField


def completed(node, drive):
    with task_manager.acquire(context.get_admin_context(), node.uuid) as task:
        task.node.set_instance_info("configdrive", drive)
        network_data.complete(task)
        return task.node.instance_info["configdrive"]


def test_the_bond_is_described_and_the_management_port_is_not(streaming):
    drive = completed(streaming.node, {"user_data": "kept"})
    bond, *members = drive["network_data"]["links"]
    assert (bond["type"], bond["bond_mode"], bond["bond_miimon"]) == ("bond", "active-backup", 100)
    assert bond["bond_links"] == [member["id"] for member in members]
    assert [member["ethernet_mac_address"][-2:] for member in members] == ["02", "03"]
    (network,) = drive["network_data"]["networks"]
    assert (network["link"], network["ip_address"]) == (bond["id"], "203.0.113.10")
    assert drive["user_data"] == "kept"


def test_the_users_own_data_stays(node, attach):
    attach()
    drive = {"network_data": {"links": [{"ethernet_mac_address": "52:54:00:00:00:02"}]}}
    assert completed(node, drive) == drive


def test_a_link_on_the_management_nic_is_refused(node, cabled):
    drive = {"network_data": {"links": [{"ethernet_mac_address": cabled.management.address}]}}
    with pytest.raises(BadField, match="take that link out"):
        completed(node, drive)
