"""What Nova knows of the rack's nodes."""

from contextlib import suppress
from dataclasses import dataclass

from lostwax_lab import wait
from lostwax_lab.clients.http import Json
from lostwax_lab.errors import ApiError
from lostwax_lab.openstack.cloud import Cloud
from lostwax_lab.openstack.projects.nova import custom
from lostwax_lab.rack import mariadb

_TIMEOUT = 600


@dataclass(frozen=True)
class Server:
    """How to reach an instance that Nova launched."""

    address: str
    user: str


def server_on(cloud: Cloud | None, node: Json) -> Server | None:
    """The instance on a node of Ironic's, if it is Nova's and has an address."""
    is_novas = node["instance_uuid"] and not node["allocation_uuid"]
    if not (cloud and "nova" in cloud.services and is_novas):
        return None
    server = cloud.client("compute").get(f"/servers/{node['instance_uuid']}")["server"]
    addresses = [entry["addr"] for entries in server["addresses"].values() for entry in entries]
    image: Json = {}
    with suppress(ApiError):  # It may have been deleted since.
        image = cloud.client("image").get(f"/v2/images/{server['image']['id']}")
    return Server(addresses[0], image.get("os_admin_user", "root")) if addresses else None


def wait_until_offered(cloud: Cloud, node: Json) -> None:
    """Wait until Nova can schedule to an `available` node of Ironic's, by its class and traits."""
    placement = cloud.client("placement", **{"OpenStack-API-Version": "placement 1.39"})
    query = f"resources={custom(node['resource_class'])}:1&in_tree={node['uuid']}"
    query += "".join(f"&required={trait}" for trait in node["traits"])
    # No API tells whether the scheduler has found the compute service.
    mapped = "SELECT host FROM nova_api.host_mappings"

    def offered() -> bool:
        with suppress(ApiError):  # The resource class and the traits may not exist yet.
            candidates = placement.get(f"/allocation_candidates?{query}")["allocation_requests"]
            return bool(candidates and mariadb.execute(mapped))
        return False

    what = f"Nova to take {node['name']} in (see {cloud.state.log('nova-compute')})"
    wait.until(offered, what, _TIMEOUT, interval=2)


def delete_servers(cloud: Cloud, user: str) -> None:
    """Delete those of the user's project, and wait until they are gone."""
    nova = cloud.client("compute", user)
    for server in nova.get("/servers")["servers"]:
        nova.request("DELETE", f"/servers/{server['id']}")
    wait.until(lambda: not nova.get("/servers")["servers"], "the servers to go", _TIMEOUT, 2)
