"""Instances that move through Ironic, and what its records must say of them."""

from lostwax_lab import wait
from lostwax_lab.instance import BOOT_TIMEOUT, Instance
from lostwax_lab.migration import resident
from lostwax_lab.migration.transfer import FINAL_STATES, TIMEOUT, step_of

from .tenant import Tenant
from .traveller import HARDWARE, soil

FINAL = ("done", "fit", "failed", "cancelled")


def pair(rack, name, hardware=HARDWARE, **fields):
    """Two like nodes. The second has garbage in its RAM too."""
    first, second = (rack(f"{name}-{x}", hardware, resource_class=name, **fields) for x in "ab")
    soil(second)
    return first, second


def deploy(node, image, policy="resident"):
    """As a user would, with an allocation."""
    ironic = node.lab.ironic
    wanted = {"resource_class": node.record()["resource_class"], "candidate_nodes": [node.name]}
    ironic.request("POST", "/v1/allocations", wanted)
    wait.until(lambda: node.record()["allocation_uuid"], "the allocation", BOOT_TIMEOUT)
    instance = Instance.deploy(node, image, lostwax_policy=policy)
    tenant = Tenant.of(instance)
    if policy == "resident":
        settle(instance)
    else:
        instance.wait_until_left()
    return tenant


def settle(instance):
    """Until both the hypervisor and the driver are ready for a transfer."""

    def ready():
        record = instance.node.record()
        phase = record["driver_internal_info"].get("lostwax_phase")
        return (record["provision_state"], phase) == ("active", "resident")

    wait.until(ready, f"Ironic to call {instance.node.name} resident", BOOT_TIMEOUT, interval=1)
    resident.wait_until_resident(instance)


def request(source, destination, deployment):
    """The service step, until neither Ironic nor the service has an earlier one as its latest."""
    step = {"interface": "deploy", "step": "lostwax_migrate"}
    steps = [step | {"args": {"destination": destination.spec.uuid}}]
    lab, last = source.lab, shown(source).get("id")
    lab.ironic.provision(source.spec.uuid, "service", service_steps=steps, disable_ramdisk=True)

    def has_begun():
        is_open = any(each["state"] not in FINAL_STATES for each in transfers(lab, deployment))
        return shown(source).get("id") != last and (is_open or shown(source)["state"] in FINAL)

    wait.until(has_begun, "the transfer to begin", TIMEOUT)


def shown(node):
    return node.record()["properties"].get("lostwax_transfer", {})


def transfers(lab, deployment):
    return lab.images.get(f"/v1/transfers?deployment={deployment}")["transfers"]


def wait_for_step(source, deployment, step):
    """By the image service, which knows sooner than Ironic."""

    def reached():
        latest = transfers(source.lab, deployment)[-1:]
        if latest and step_of(latest[0]) == step:
            return latest[0]
        assert shown(source).get("state") not in FINAL, shown(source)
        return None

    return wait.until(reached, f"the step {step}", TIMEOUT)


def wait_for_end(source):
    wait.until(lambda: shown(source).get("state") in FINAL, "the transfer to end", TIMEOUT, 1)
    return shown(source)


def belongings(node):
    """What must go wherever the instance goes."""
    record = node.record()
    ports = node.lab.ironic.get(f"/v1/ports?node={node.spec.uuid}&detail=true")["ports"]
    return {
        "instance": record["instance_uuid"],
        "allocation": record["allocation_uuid"],
        "image": record["instance_info"].get("image_source"),
        "port": [port["address"] for port in ports if port["physical_network"] == "tenant"],
        "bmc": node.tenant_mac,
    }


def wait_for_rest(node, state):
    def rests():
        record = node.record()
        return record["provision_state"] == state and not record["reservation"]

    wait.until(rests, f"{node.name} to be {state}", BOOT_TIMEOUT, interval=1)
    assert not node.record()["maintenance"]


def assert_at_rest(owner, other, before):
    """`owner` has all that the instance had `before`, and `other` is free with another MAC."""
    wait_for_rest(owner, "active")
    wait_for_rest(other, "available")
    assert owner.bmc.powered()
    assert belongings(owner) == before
    allocation = owner.lab.ironic.get(f"/v1/allocations/{before['allocation']}")
    assert allocation["node_uuid"] == owner.spec.uuid
    left = belongings(other)
    assert (left["instance"], left["allocation"]) == (None, None)
    assert left["port"] == [left["bmc"]] != before["port"]
