"""The benchmark's arithmetic."""

import pytest

from lostwax_lab.bench import interference_report as report
from lostwax_lab.bench.interference import NATIVE_PHASES, Plan, Round, Samples
from lostwax_lab.bench.loads import CPU_LOADS, LOADS
from lostwax_lab.bench.turns import Turns, Window

MB = 10**6
SECONDS = 4


def window(copy=0, doorbells=2):
    def status(seconds):
        commands = 1000 + 100 * seconds
        exits = {"doorbell": 7 + commands * doorbells, "apic": 30 * seconds}
        return {
            "served_bytes": (50 + copy * seconds) * MB,
            "hypervisor": {"guest_commands": commands, "exits_by_reason": exits},
        }

    return Window(SECONDS, status(0), status(SECONDS))


def turns(rate, host=(1, 1, 1, 1, 1), **more):
    """The twin makes 100 MB/s, and `host` is the host's speed in each turn of either."""
    ours = [rate * MB * speed for speed in host[1::2]]
    return Turns(ours, [100 * MB * speed for speed in host[::2]], window(**more), 0)


def at_login(waited):
    return {"moderation": {}, "hypervisor": {"guest_reads": 200, "guest_reads_waited": waited}}


def a_round(after=100, waited=10, native=100, cpu=None, **during):
    """Every load runs at 100 MB/s beside a copy at a fifth of its idle rate, but those given."""
    during |= dict.fromkeys(CPU_LOADS, cpu) if cpu else {}
    windows = {
        **{phase: dict.fromkeys(LOADS, turns(native)) for phase in NATIVE_PHASES},
        "during": dict.fromkeys(LOADS, turns(100, copy=8)) | during,
        "after": dict.fromkeys(LOADS, turns(after)),
    }
    return Round(at_login(waited), windows, window(copy=40), 60)


def summarize(**rounds):
    return report.summarize(Samples(at_login(150), rounds), Plan(tuple(rounds)))


def test_each_figure_is_the_worst_of_the_controllers_and_loads():
    ahci = a_round(cpu=turns(95, copy=1), read=turns(92, copy=8, doorbells=9), after=103)
    nvme = a_round(write=turns(80, copy=4), small_read=turns(50, doorbells=3), after=98, waited=30)
    result = summarize(ahci=[ahci], nvme=[nvme])
    wanted = {
        "cpu_during": 0.95,
        "disk_during": 0.8,
        "copy_share": 0.025,
        "doorbell_exits_per_command": 3,
        "boot_reads_waiting": 0.15,
        "boot_reads_waiting_without_profile": 0.75,
        "latency_4k_during": 2,
        "cpu_after": 1.03,
        "cpu_native_vs_native": 1,
    }
    assert {key: result[key] for key in wanted} == wanted
    nvme = result["controllers"]["nvme"]
    assert nvme["copy_share"] == 0.1
    assert nvme["latency_4k_microseconds"]["native"] == pytest.approx(41)
    assert nvme["exits_per_second"]["read"] == {"doorbell": 200, "apic": 30}
    met = [line.split()[0] for line in report.describe(result).splitlines() if "meets" in line]
    assert met == ["cpu_during"]


def test_neither_a_host_that_drifts_nor_a_faster_twin_changes_a_ratio():
    drifting = a_round(cpu=turns(72, host=(1, 2, 3, 4, 5), copy=8), after=80, native=80)
    result = summarize(ahci=[drifting])
    assert (result["cpu_during"], result["cpu_after"]) == (0.9, 1)
    assert result["controllers"]["ahci"]["mb_per_second"]["during"]["gzip"]["max"] == 288


def test_the_middle_program_counts_and_two_native_phases_give_the_noise():
    uneven = a_round(sha256=turns(70), gzip=turns(94), wc=turns(99))
    uneven.turns["native_again"]["read"] = turns(120)
    result = summarize(ahci=[uneven])
    assert (result["cpu_during"], result["disk_native_vs_native"]) == (0.94, 1.2)
    assert result["controllers"]["ahci"]["during_by_load"]["sha256"] == 0.7


def test_without_nvme_there_is_no_doorbell_figure():
    result = summarize(ahci=[a_round()])
    assert result["doorbell_exits_per_command"] is None
    assert "doorbell" not in report.describe(result)
