"""The base's software is replaced, killed and restarted under a guest that must not notice."""

import pytest

from lostwax_lab import wait
from lostwax_lab.instance import BOOT_TIMEOUT

from ..tenant import AREA, AREAS, Tenant
from . import steps

pytestmark = pytest.mark.full

ROUNDS = 3


def replace(slot):
    slot.bmc.replace_backend()


def kill(slot):
    slot.kill_backend()


def restart_daemon(slot):
    slot.base.restart_daemon()


def kill_both(slot):
    with slot.base.daemon_stopped():
        slot.kill_backend()


BLOWS = (replace, kill, restart_daemon, kill_both)


def assert_unnoticed(guest):
    assert (
        guest.run("dmesg | grep -i -e 'I/O error' -e 'virtio.*\\(not a head\\|range\\)' || :") == ""
    )
    assert guest.console.text().count("login:") == 1


@pytest.fixture(scope="class", params=steps.KINDS)
def tenant(request, bases, light):
    kind = request.param
    (slot,) = bases(f"upgrade-{kind}", **steps.KINDS[kind]).slots
    yield Tenant.of(steps.boot_unfilled(slot, light))
    slot.clear()


class TestUnderLoad:
    @pytest.mark.parametrize("blow", BLOWS)
    def test_writes_that_wait_for_the_image_service_are_kept(self, lab, tenant, blow):
        assert tenant.instance.fill()
        with lab.service_frozen("images"):
            tenant.start()
            wait.until(tenant.is_waiting, "fio to wait for a fetch", BOOT_TIMEOUT)
            blow(tenant.node)
        tenant.finish()
        tenant.verify()
        assert_unnoticed(tenant.instance)

    def test_a_whole_volume_loses_no_request(self, tenant):
        guest, slot = tenant.instance, tenant.node
        steps.finish_fill(guest)
        # Each pass has a pattern of its own, or the one before would cover for a lost write.
        fio = (
            f"fio --name=load --filename={tenant.device} --offset={(AREAS - 4) * AREA} --thread "
            "--rw=randwrite --bsrange=4k-64k --direct=1 --ioengine=libaio --iodepth=32 --fsync=64 "
            "--verify=pattern --verify_pattern=$pass%o --verify_state_save=0"
        )
        load = steps.Job(guest, f"until test -e /tmp/stop; do pass=$((pass + 1)); {fio}; done")

        for blow in BLOWS * ROUNDS:
            before = steps.await_requests(slot, 200)
            blow(slot)
            is_same = steps.await_requests(slot, 200) == before
            assert is_same == (blow is restart_daemon)

        guest.run("touch /tmp/stop")
        load.finish()
        tenant.verify()
        assert_unnoticed(guest)
