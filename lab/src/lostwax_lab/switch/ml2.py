"""Neutron's mechanism driver for the rack's switch."""

from ipaddress import IPv4Interface, ip_network
from typing import Any

from neutron_lib import constants
from neutron_lib.api.definitions import portbindings
from neutron_lib.plugins.ml2 import api
from oslo_log import log

from lostwax_lab.switch import fabric

LOG = log.getLogger(__name__)


class RackSwitch(api.MechanismDriver):
    """Puts a node's cables on a port's network for as long as the port is bound.

    A port that names no cables, as those of Ironic's flat interface do, is bound as it is cabled.
    """

    def initialize(self) -> None:
        """The lab has made the switch."""

    @property
    def connectivity(self) -> Any:
        return portbindings.CONNECTIVITY_L2

    def create_network_postcommit(self, context: Any) -> None:
        for number in _vlans(context):
            fabric.add_vlan(number)

    def delete_network_postcommit(self, context: Any) -> None:
        for number in _vlans(context):
            fabric.remove_vlan(number)

    def create_subnet_postcommit(self, context: Any) -> None:
        _set_gateway(context, present=True)

    def delete_subnet_postcommit(self, context: Any) -> None:
        _set_gateway(context, present=False)

    def bind_port(self, context: Any) -> None:
        """Neutron may drop a binding that was offered, so the cables move only once it stands."""
        port = context.current
        if port[portbindings.VNIC_TYPE] != portbindings.VNIC_BAREMETAL:
            return
        group = _profile(port).get("local_group_information")
        if group and group["bond_mode"] not in fabric.BOND_MODES:
            LOG.error("The lab's switch cannot aggregate links for %s", group["bond_mode"])
            return
        cables = _cables(port)
        if None in cables:
            LOG.error("The lab's switch lacks a port of %s", _profile(port))
            return
        for segment in context.segments_to_bind:
            if cables or segment[api.NETWORK_TYPE] == constants.TYPE_FLAT:
                status = constants.PORT_STATUS_ACTIVE
                context.set_binding(segment[api.ID], portbindings.VIF_TYPE_OTHER, {}, status)
                return

    def update_port_postcommit(self, context: Any) -> None:
        before = _plugs(context.original, context.original_bottom_bound_segment)
        after = _plugs(context.current, context.bottom_bound_segment)
        for cable, _ in before - after:
            fabric.unplug(cable)
        for cable, bridge in after - before:
            fabric.plug(cable, bridge, context.network.current["mtu"])

    def delete_port_postcommit(self, context: Any) -> None:
        for cable, _ in _plugs(context.current, context.bottom_bound_segment):
            fabric.unplug(cable)


def _vlans(network: Any) -> list[int]:
    return [
        segment[api.SEGMENTATION_ID]
        for segment in network.network_segments
        if segment[api.NETWORK_TYPE] == constants.TYPE_VLAN
    ]


def _set_gateway(context: Any, present: bool) -> None:
    subnet = context.current
    if subnet["gateway_ip"] and subnet["ip_version"] == constants.IP_VERSION_4:
        address = IPv4Interface((subnet["gateway_ip"], ip_network(subnet["cidr"]).prefixlen))
        for number in _vlans(context.network):
            fabric.set_gateway(number, address, present)


def _profile(port: Any) -> Any:
    return port.get(portbindings.PROFILE) or {}


def _cables(port: Any) -> list[str | None]:
    """None stands for one that ends at no port of this switch."""
    links = _profile(port).get("local_link_information", [])
    return [fabric.port_of(link) for link in links if link]


def _plugs(port: Any, segment: Any) -> set[tuple[str, str]]:
    """Each cable of a bound port, with the bridge that it belongs on."""
    if not segment:
        return set()
    is_flat = segment[api.NETWORK_TYPE] == constants.TYPE_FLAT
    bridge = segment[api.PHYSICAL_NETWORK] if is_flat else fabric.vlan(segment[api.SEGMENTATION_ID])
    return {(cable, bridge) for cable in _cables(port) if cable}
