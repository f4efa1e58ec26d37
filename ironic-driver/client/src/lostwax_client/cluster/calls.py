"""What the cluster commands ask of Ironic's API."""

from contextlib import suppress
from typing import Any

from lostwax_client import cluster_records
from lostwax_client.cluster_records import Blueprint, Cluster, Member
from lostwax_client.operations import Missing, Node, Operations

_ALLOCATION_FIELDS = ("uuid", "owner", "state", "last_error", "extra")


class Calls(Operations):
    """The calls, which a tenant may make too."""

    _RIGHTS = "you need to be a member of the nodes' owner, or a manager of their lessee"

    def clusters(self) -> dict[str, Cluster]:
        """Return those of the caller's project."""
        listed = self._ironic.listing("allocations", _ALLOCATION_FIELDS)
        allocations = [each for each, _ in listed]
        project = self._ironic.project()
        ours = [each for each in allocations if (each["owner"] or None) == project]
        return cluster_records.gather(ours, self.all_nodes())

    def allocate(self, uuid: str, blueprint: Blueprint, rank: int, committed: int) -> None:
        """Ask for a node for a rank."""
        extra = {cluster_records.KEY: blueprint.to_json(), cluster_records.RANK: rank}
        fields = {
            "uuid": uuid,
            # Ironic keeps names unique, and so no two runs can claim one rank.
            "name": f"lostwax.{self._ironic.project() or 'system'}.{blueprint.name}.{rank}",
            "resource_class": blueprint.resource_class,
            "traits": blueprint.traits,
            "extra": extra if rank else {**extra, cluster_records.SIZE: committed},
        }
        self.create("allocations", fields)

    def deallocate(self, member: Member) -> None:
        """Delete a member's allocation, unless an undeploy has."""
        with suppress(Missing):
            self._ask("free a node", "DELETE", f"/allocations/{member.uuid}", None)

    def commit(self, first: str, size: int) -> None:
        """Record the size in rank 0's allocation."""
        patch = [{"op": "add", "path": f"/extra/{cluster_records.SIZE}", "value": size}]
        self._ask("record the cluster's size", "PATCH", f"/allocations/{first}", patch)

    def ports(self, node: Node) -> list[Any]:
        """Return a node's ports."""
        return self.find("ports", node_uuid=node.uuid, fields="address,extra")

    def objection(self, node: Node) -> str:
        """Return why the driver would not deploy the node as it is, if it would not."""
        verdict = self._ask(f"validate {node.name}", "GET", f"/nodes/{node.uuid}/validate", None)
        return str(verdict.json()["deploy"].get("reason") or "")
