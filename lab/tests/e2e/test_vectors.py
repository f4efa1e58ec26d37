"""The hypervisor borrows the guest's vector registers for its cipher, and the guest never knows."""

import base64
import gzip
from dataclasses import replace
from pathlib import Path

import pytest

from lostwax_lab.instance import BOOT_TIMEOUT, Instance
from lostwax_lab.machine.hardware import EPYC

from . import disks, guest, moves
from .tenant import Tenant
from .test_bochs import INTEL, LATE_INTEL, full
from .test_migration import migrate
from .traveller import HARDWARE

# Left to itself, the hypervisor may find an emulator's vector instructions too slow.
FORCED = {"driver_info": {"lostwax_vectors": True}}

_START = """
echo {program} | base64 -d | gunzip > /tmp/hold; chmod +x /tmp/hold
for cpu in 0 1; do
    (taskset -c $cpu /tmp/hold < {device} || echo "ended with $?") > /tmp/hold.$cpu 2>&1 &
done
"""
# The round that is under way may have made its last check.
_GO_ON = """
for log in /tmp/hold.0 /tmp/hold.1; do
    rounds=$(($(wc -l < $log) + 2))
    until test $(wc -l < $log) -ge $rounds || grep -q ended $log; do sleep 0.2; done
done
sort -u /tmp/hold.0 /tmp/hold.1
"""


@pytest.fixture(scope="module")
def holder(tmp_path_factory):
    program = tmp_path_factory.mktemp("holder") / "hold"
    bare = ("-static", "-nostdlib", "-ffreestanding", "-fno-stack-protector", "-mgeneral-regs-only")
    disks.tool("gcc", "-O1", "-s", *bare, "-o", program, Path(__file__).with_name("hold-vectors.c"))
    return base64.b64encode(gzip.compress(program.read_bytes())).decode()


def hold(tenant, holder):
    tenant.instance.run(_START.format(program=holder, device=tenant.device))


def assert_held(instance, bits):
    assert instance.run(_GO_ON, BOOT_TIMEOUT) == str(bits)


@pytest.mark.parametrize(
    ("hardware", "unit", "bits"),
    [
        pytest.param(HARDWARE, "AVX2", 256, id="avx2"),
        full(replace(HARDWARE, cpu_model=f"{EPYC},-avx2"), "SSE4.1", 256, name="sse-under-avx"),
        full(INTEL, "AVX2", 256, name="intel"),
        full(LATE_INTEL, "AVX2", 512, name="late-intel"),
    ],
)
def test_the_registers_outlast_the_copy_and_the_leaving(rack, light, holder, hardware, unit, bits):
    node = rack(f"vectors-{hardware.cpu_model[:4].lower()}-{unit[:3].lower()}", hardware, **FORCED)
    instance = Instance.deploy(node, light, background_copy=False, lostwax_boot_profile=False)
    tenant = Tenant.of(instance)
    assert instance.console.lines_with(f"bulk data goes through {unit}")
    fetched = instance.fresh_status()["hypervisor"]["fetched_bytes"]
    hold(tenant, holder)
    assert_held(instance, bits)
    assert instance.fresh_status()["hypervisor"]["fetched_bytes"] > fetched
    guest.assert_mid_copy(instance)

    # The holders keep the disk busy, and the copy's usual share would take Bochs very long.
    copy = {"background_copy": True, "moderation": {"busy_share_percent": 100}}
    node.lab.images.request("PATCH", f"/v1/deployments/{instance.id}", copy)
    instance.wait_until_left()
    assert_held(instance, bits)


@pytest.mark.full
def test_the_registers_outlast_a_migration(rack, light, holder):
    source, destination = moves.pair(rack, "vectors", **FORCED)
    tenant = moves.deploy(source, light)
    hold(tenant, holder)
    assert_held(tenant.instance, 256)
    migrate(tenant.instance, destination)
    assert_held(tenant.instance, 256)
    for node in (source, destination):
        assert node.console.lines_with("bulk data goes through AVX2")
