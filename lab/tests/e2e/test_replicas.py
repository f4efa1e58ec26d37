"""A real hypervisor loses its image service for good, and goes on with another replica."""

from lostwax_lab import wait
from lostwax_lab.guests.small import PAYLOAD
from lostwax_lab.instance import BOOT_TIMEOUT, Instance
from lostwax_lab.machine.hardware import MIB, Hardware

from . import disks, guest


def test_a_copy_ends_through_another_replica_when_its_own_dies(lab, rack, traced, payload):
    node = rack("fail-over", Hardware(cpus=1, disk_bytes=384 * MIB))
    with lab.second_replica() as second:
        # With the first one down, Ironic and the node must both find the second.
        with lab.service_stopped("images"):
            instance = Instance.deploy(node, traced, lostwax_write_interval_ms=500)
            instance.wait_for_login()

        def mid_copy():
            status = instance.status()
            assert status["state"] == "streaming"
            return (status["hypervisor"] or {}).get("stage") == "os" and status

        before = wait.until(mid_copy, "the first replica to show the node", BOOT_TIMEOUT)
        assert 0 < before["hypervisor"]["percent"] < 100
        assert before["hypervisor"]["stall"] is None
        second.kill()

        # The guest waits for this part, which the copy has not reached.
        read = instance.run(f"tail -c {MIB} {PAYLOAD} | sha256sum")
        assert read.split()[0] == guest.sha256(payload[-MIB:])
        unthrottled = {"moderation": {"write_interval_ms": 0, "busy_share_percent": 100}}
        lab.images.request("PATCH", f"/v1/deployments/{instance.id}", unthrottled)
        instance.wait_until_left(BOOT_TIMEOUT)

    assert instance.console.lines_with("image service 2 of 2 has stopped answering")
    guest.assert_every_cpu(instance, virtualized=False)
    written = guest.stop_writing(instance)
    assert sorted(disks.sectors_unlike_view(instance) - written)[:20] == []
    disks.tool("e2fsck", "-fn", disks.root_file_system(node.spec.disk))
