"""A source and a destination that no Ironic knows, and a migration between them."""

from lostwax_lab.migration import resident
from lostwax_lab.migration.resident import Resident
from lostwax_lab.migration.transfer import FINAL_STATES, Move
from lostwax_lab.migration.witness import Witness
from lostwax_lab.network import TENANT
from lostwax_lab.standalone import import_image

from . import disks
from .tenant import Tenant
from .traveller import HARDWARE, soil


class Machines:
    """With `keep`, they stay for a look, and the next run boots a source that is still deployed."""

    def __init__(self, lab, image, keep):
        self._lab, self._image, self._keep = lab, image, keep
        self._nodes = []
        if keep:
            self._quieten()

    def _quieten(self):
        for transfer in self._lab.images.get("/v1/transfers")["transfers"]:
            if transfer["state"] not in FINAL_STATES:
                self._lab.images.request("POST", f"/v1/transfers/{transfer['id']}/cancel")
        for node in self._lab.nodes().values():
            node.bmc.reset("ForceOff")
            node.spec.set_mac(node.spec.nics[1], TENANT.mac(node.spec.slot))

    def _deployments(self, node):
        return self._lab.images.get(f"/v1/deployments?node={node.name}")["deployments"]

    def _remove(self, node):
        node.bmc.reset("ForceOff")
        for deployment in self._deployments(node):
            self._lab.images.request("POST", f"/v1/deployments/{deployment['id']}/revoke")
        node.unrack()

    def _rack(self, name, hardware):
        if old := self._lab.nodes().get(name):
            self._remove(old)
        self._nodes.append(self._lab.add_machine(name, hardware))
        return self._nodes[-1]

    def destination(self, hardware=HARDWARE):
        node = self._rack("destination", hardware)
        soil(node)
        return node

    def source(self, hardware=HARDWARE, **fields):
        """Its RAM starts as zeros, so that there are pages which the destination must zero."""
        old = self._lab.nodes().get("source")
        if old and old.spec.hardware == hardware and not fields:
            for each in self._deployments(old):
                if (each["state"], each["policy"]) == ("complete", "resident"):
                    return Resident.start(old, each["id"])
        node = self._rack("source", hardware)
        disks.fill_with_garbage(node.spec.disk)
        return Resident.create(node, import_image(self._lab, self._image), **fields)

    def tenant(self, hardware=HARDWARE):
        instance = self.source(hardware)
        instance.settle()
        return Tenant.of(instance)

    def close(self):
        if not self._keep:
            for node in {node.name: node for node in self._nodes}.values():
                self._remove(node)
        self._nodes.clear()


def migrate(instance, destination):
    source, deployment = instance.node, instance.id
    with Witness(instance.address, [source, destination]) as witness:
        done = Move.migrate(instance, destination).finish()
        witness.wait_for_answer()
    print(f"To {destination.name} with a gap of {witness.gap_at_move():.2f} s: {done['progress']}")
    assert witness.speakers() == [source.name, destination.name]
    assert source.lab.images.deployment(deployment)["state"] == "revoked"
    assert instance.status()["state"] == "complete"
    assert disks.table_signatures(source.spec.disk) == set()
    resident.wait_until_resident(instance)
