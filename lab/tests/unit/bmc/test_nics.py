"""MAC addresses that a client changes."""

import pytest
import requests
from sushy import ResetType

from lostwax_lab.network import TENANT
from lostwax_lab.node import Node

OTHER = TENANT.mac(7)


def tenant_nic(rack, spec):
    return f"{rack.url}/redfish/v1/Systems/{spec.uuid}/EthernetInterfaces/{spec.nics[1].mac}"


def test_a_new_address_shows_at_once_and_holds_from_the_next_power_on(rack):
    spec = rack.add(tenant_nic="rtl8139")
    system, own = rack.system(spec), spec.nics[1].mac
    system.reset_system(ResetType.ON)
    assert requests.patch(tenant_nic(rack, spec), json={"MACAddress": OTHER.upper()}).ok
    shown = system.ethernet_interfaces.get_members()[1]
    assert (shown.mac_address, shown.permanent_mac_address) == (OTHER, own)
    assert Node(None, spec).tenant_address == TENANT.address(7)

    system.reset_system(ResetType.FORCE_RESTART)
    assert f"rtl8139,netdev=tenant,mac={own}" in rack.emulators[-1].arguments
    for _ in range(2):
        system.reset_system(ResetType.FORCE_OFF)
        system.reset_system(ResetType.ON)
        assert f"rtl8139,netdev=tenant,mac={OTHER}" in rack.emulators[-1].arguments


def test_a_change_needs_the_current_etag(rack):
    url, patch = tenant_nic(rack, rack.add(bmc_quirks=("require-etag",))), {"MACAddress": OTHER}
    current = {"If-Match": requests.get(url).headers["ETag"]}
    assert requests.patch(url, json=patch).status_code == 428
    assert requests.patch(url, json=patch, headers=current).status_code == 204
    assert requests.patch(url, json=patch, headers=current).status_code == 412


@pytest.mark.parametrize(
    ("quirks", "patch"),
    [
        (("fixed-mac",), {"MACAddress": OTHER}),
        ((), {"MACAddress": "01:00:5e:00:00:01"}),
        ((), {"MACAddress": "00:00:00:00:00:00"}),
        ((), {"MACAddress": f"{OTHER},addr=9"}),
        ((), {"PermanentMACAddress": OTHER}),
    ],
)
def test_a_refusal_changes_nothing(rack, quirks, patch):
    spec = rack.add(bmc_quirks=quirks)
    assert requests.patch(tenant_nic(rack, spec), json=patch).status_code == 400
    assert requests.get(tenant_nic(rack, spec)).json()["MACAddress"] == spec.nics[1].mac
