"""The arithmetic of `bench migrate`."""

from lostwax_lab.bench.migrate import report
from lostwax_lab.bench.migrate.report import Sample
from lostwax_lab.machine.hardware import GIB, MIB

EXITS = {"by_reason": {"cpuid": 900.0, "pci": 2.0, "other": 5.0}}


def side(*gaps):
    fresh = Sample(9000, 9000, 9000, 64 * MIB, GIB // 4, 30)
    return [fresh, *(Sample(gap, gap - 10, gap - 20, 2 * MIB, GIB, 30) for gap in gaps)]


def test_downtime_is_of_the_loaded_guest_and_traffic_of_the_fresh_one():
    result = report.summarize(side(700, 900, 650), side(100, 80, 50), EXITS, GIB)
    assert (result["downtime_ms"], result["downtime_vs_qemu"]) == (700, 10)
    assert (result["paused_mib"], result["sent_vs_ram"]) == (2, 0.25)
    assert [line.split()[0] for line in report.describe(result).splitlines() if "OVER" in line] == [
        "downtime_ms"
    ]


def test_cpuid_and_forced_exits_are_counted_apart(monkeypatch):
    monkeypatch.setattr(report, "FORCED", {"pci": "the emulator has no ECAM"})
    result = report.summarize(side(30, 40), side(30, 40), EXITS, GIB)
    assert (result["resident_exits_per_s"], result["forced_exits_per_s"]) == (5, 2)
