"""The management NIC's port in Neutron.

Ironic's own helper does not fit. It takes all the node's ports, gives no address to one without
PXE, and names the instance as the device, whose interface Nova would then take it for.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import IPv4Address, IPv4Interface, IPv4Network
from typing import Any

from ironic.common import exception, neutron
from ironic.conductor.task_manager import TaskManager
from ironic.conf import CONF
from ironic.objects.port import Port
from keystoneauth1.exceptions import ClientException
from openstack.exceptions import SDKException

from lostwax_ironic import conf, fields, management_nic, network_ports
from lostwax_ironic.errors import BadField, BadProvisioningNetwork, NeutronFailed

HYPERVISOR = "lostwax-hypervisor"
AGENT = "lostwax-agent"
"""With the node as its device, a name finds a port again whose creation was never heard of."""


def describe(task: TaskManager, port: Port, name: str) -> dict[str, Any]:
    """Return the fields of a Neutron port that is the node's own, and bound to ``port``."""
    request = {
        "name": name,
        "device_id": task.node.uuid,
        "device_owner": "baremetal:none",
        "mac_address": port.address,
        "binding:vnic_type": neutron.VNIC_BAREMETAL,
        "binding:host_id": task.node.uuid,
    }
    if network_ports.is_switched(task):
        profile = {"local_link_information": [port.local_link_connection]}
        if port.physical_network:
            profile["physical_network"] = port.physical_network
        request["binding:profile"] = profile
    return request


def create(
    task: TaskManager, port: Port, address: IPv4Interface | None = None, name: str = HYPERVISOR
) -> Any:
    """Put a port on the provisioning network, and return Neutron's record of it.

    On a flat network, an ``address`` that Neutron knows nothing of needs no port: then None.
    """
    node = task.node
    request = describe(task, port, name)
    is_switched = network_ports.is_switched(task)
    if is_switched and (groups := CONF.neutron.provisioning_network_security_groups):
        request["security_groups"] = groups

    with connect(task, "put the management port on the provisioning network") as api:
        network = api.find_network(_network_name(task), ignore_missing=False)
        if address:
            if any(address.ip in _range(each) for each in _subnets(api, network.id)):
                request["fixed_ips"] = [{"ip_address": str(address.ip)}]
            elif is_switched:
                problem = f"is {address}, which is not on the provisioning network: unset it"
                raise BadField(field="driver_info/lostwax_address", problem=problem)
            else:
                return None
        made = api.create_port(network_id=network.id, **request)
        must_bind = is_switched and CONF.neutron.fail_on_port_binding_failure
        setting = node.driver_info.get("fail_on_binding_failure", must_bind)
        if fields.boolean("driver_info/fail_on_binding_failure", setting):
            # Ironic's wait misses this answer, and would go on for a quarter of an hour.
            if made.binding_vif_type == "binding_failed":
                raise BadProvisioningNetwork(
                    problem=f"cannot be bound to port {port.address}",
                    cure="check its local_link_connection and physical_network, and Neutron's log",
                )
            neutron.wait_for_port_status(api, made.id, "ACTIVE", fail_on_binding_failure=True)
        return made


def lease(task: TaskManager, made: Any) -> dict[str, Any]:
    """Return the ``address``, ``gateway`` and ``mtu`` that a port gives a hypervisor."""
    with connect(task, "read the provisioning network") as api:
        mtu = api.get_network(made.network_id).mtu
        subnets = {subnet.id: subnet for subnet in _subnets(api, made.network_id)}
    given = next((each for each in made.fixed_ips if each["subnet_id"] in subnets), None)
    if given is None:
        raise BadProvisioningNetwork(problem="gave no IPv4 address", cure="add an IPv4 subnet")
    if mtu and mtu < management_nic.MIN_MTU:
        raise BadProvisioningNetwork(
            problem=f"has the MTU {mtu}", cure=f"raise it to {management_nic.MIN_MTU}"
        )
    subnet = subnets[given["subnet_id"]]
    return {
        "address": f"{given['ip_address']}/{_range(subnet).prefixlen}",
        "gateway": _gateway(subnet),
        "mtu": min(mtu, management_nic.MAX_MTU) if mtu else None,
    }


def delete(task: TaskManager, name: str = HYPERVISOR) -> None:
    """Delete the node's ports of this name, on whichever network they are."""
    with connect(task, "take the management port off the provisioning network") as api:
        for port in list(api.ports(device_id=task.node.uuid, name=name)):
            api.delete_port(port.id, ignore_missing=True)


def _network_name(task: TaskManager) -> str:
    kinds = ["provisioning_network"]
    if not network_ports.is_switched(task):
        kinds.append("cleaning_network")  # The only one that Ironic's flat needs.
    for kind in kinds:
        if name := task.node.driver_info.get(kind) or CONF.neutron[kind]:
            return str(name)
    raise BadProvisioningNetwork(
        problem="is not named", cure="set provisioning_network in [neutron] or in driver_info"
    )


def _subnets(api: Any, network: str) -> list[Any]:
    return list(api.subnets(network_id=network, ip_version=4))


def _range(subnet: Any) -> IPv4Network:
    return IPv4Network(subnet.cidr)


def _gateway(subnet: Any) -> str | None:
    """Return the next hop to the first replica that needs one. A hypervisor has only one."""
    routes = {IPv4Network("0.0.0.0/0"): subnet.gateway_ip} if subnet.gateway_ip else {}
    routes |= {IPv4Network(each["destination"]): each["nexthop"] for each in subnet.host_routes}
    for endpoint in conf.wire_addresses():
        service = IPv4Address(endpoint.partition(":")[0])
        if service in _range(subnet):
            continue
        fitting = [destination for destination in routes if service in destination]
        if not fitting:
            raise BadProvisioningNetwork(
                problem=f"has no route from {subnet.cidr} to the image service at {service}",
                cure="give the subnet a gateway or a host route",
            )
        return str(routes[max(fitting, key=lambda destination: destination.prefixlen)])
    return None


@contextmanager
def connect(task: TaskManager, action: str) -> Iterator[Any]:
    """Give a client with Ironic's own rights: the tenant may not see the network."""
    try:
        with neutron.get_client(context=task.context, auth_from_config=True) as api:
            yield api
    except BadProvisioningNetwork:
        raise
    except (SDKException, ClientException, exception.NetworkError) as error:
        raise NeutronFailed(action=action, reason=error) from error
