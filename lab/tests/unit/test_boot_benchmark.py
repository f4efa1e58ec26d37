"""The benchmark's order of runs and its arithmetic."""

from lostwax_lab.bench import boot
from lostwax_lab.machine.hardware import MIB


def over(result):
    return [line.split()[0] for line in boot.describe(result).splitlines() if "OVER" in line]


def test_the_sides_alternate():
    order = boot.schedule(3)
    assert (order[::2], order[1::2]) == (["local"] * 4, ["streamed"] * 3)


def test_ratios_are_of_medians_and_counts_are_the_worst():
    result = boot.summarize(
        boot.Samples(
            on_demand={
                "served_bytes": 60 * MIB,
                "wire_bytes": 30 * MIB,
                "hypervisor": {"fetched_bytes": 50 * MIB, "guest_read_bytes": 40 * MIB},
            },
            login_seconds={"streamed": [12, 90, 11], "local": [10, 11, 10, 8]},
            memory_kib={"streamed": [1000], "local": [1000 + 16 * 1024]},
            local_read_bytes=[40 * MIB],
            percent_at_login=[20],
            still_virtualized=[0, 1, 0],
            exits_at_login=[{"apic": 5}, {"apic": 90}, {"apic": 7}],
        )
    )
    assert {key: result[key] for key in (*boot.LIMITS, "local_vs_local")} == {
        "login_vs_local": 1.2,
        "fetched_vs_read": 1.5,
        "cpus_still_virtualized": 1,
        "reserved_mib": 16,
        "local_vs_local": 1.1,
    }
    assert result["login_seconds"]["streamed"]["max"] == 90
    assert result["exits_at_login"] == {"apic": 7}
    assert over(result) == ["fetched_vs_read", "cpus_still_virtualized"]
    assert over(result | {"profile_mib": 50})[0] == "login_vs_local"
