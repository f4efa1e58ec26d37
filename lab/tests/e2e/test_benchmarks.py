"""That the benchmarks run, and measure. Their targets are no test's business."""

import json

import pytest

from lostwax_lab.bench import board, datapath, images
from lostwax_lab.bench.deploy import stopwatch
from lostwax_lab.bench.deploy.stopwatch import AGENT, LOGIN, POWER_ON, REBOOT, WRITTEN
from lostwax_lab.bench.interference_report import AT_LEAST, AT_MOST

from .command import lostwax_lab

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("lab")]


@pytest.fixture(scope="session")
def bulk(built_guests):
    return built_guests["bulk"]


@pytest.mark.usefixtures("bulk")
def test_the_interference_benchmark_ends_with_one_json_object():
    shown = lostwax_lab(
        "bench", "interference", "--controller=nvme", "--seconds=2", "--json"
    ).stdout
    result = json.loads(shown.splitlines()[-1])
    assert all(result[key] > 0 for key in AT_LEAST)
    assert result["doorbell_exits_per_command"] > 0
    assert set(AT_MOST) <= set(result)
    assert result["boot_reads_waiting"] < result["boot_reads_waiting_without_profile"]


@pytest.mark.usefixtures("debian", "small")
def test_the_images_benchmark_ends_with_one_json_object():
    result = json.loads(lostwax_lab("bench", "images", "--quick", "--json").stdout.splitlines()[-1])
    assert result.pop("client_failures") == 0
    assert all(result[key] > 0 for key in {*images.AT_LEAST, *images.AT_MOST} - {"client_failures"})


@pytest.mark.usefixtures("small")
def test_the_scale_benchmark_ends_with_one_json_object():
    result = json.loads(lostwax_lab("bench", "scale", "--quick", "--json").stdout.splitlines()[-1])
    assert all(result[f"{part}_growth"] > 0 for part in ("disk", "image", "nodes"))
    disk = result["parts"]["disk"]
    assert disk["large"]["written_mib"] < disk["large"]["image_mib"]


@pytest.mark.usefixtures("agent", "small")
def test_the_deploy_benchmark_ends_with_one_json_object():
    result = json.loads(lostwax_lab("bench", "deploy", "--quick", "--json").stdout.splitlines()[-1])
    for key in ("speedup_small", "speedup_small_fast_track", "request_to_power_on_vs_stock"):
        assert result[key] > 0
    image = result["images"]["small"]
    assert len(image["peer_write_seconds"]) == 2
    firmware = [stopwatch.HYPERVISOR, stopwatch.LOADER, stopwatch.KERNEL]
    assert list(image["ours"]["phases"]) == [POWER_ON, *firmware, LOGIN]
    assert list(image["peer"]["phases"]) == [POWER_ON, AGENT, WRITTEN, REBOOT, LOGIN]
    assert list(image["peer_fast_track"]["phases"]) == [AGENT, WRITTEN, REBOOT, LOGIN]


@pytest.mark.usefixtures("small")
def test_the_migrate_benchmark_ends_with_one_json_object():
    shown = lostwax_lab("bench", "migrate", "--quick", "--json").stdout
    result = json.loads(shown.splitlines()[-1])
    for key in ("downtime_ms", "paused_mib", "downtime_vs_qemu", "sent_vs_ram"):
        assert result[key] > 0
    assert result["resident_exits_per_s"] > 0
    assert [len(result[side]["downtime_ms"]["runs"]) for side in ("ours", "qemu")] == [2, 2]


@pytest.fixture(scope="session")
def mpi_bulk(built_guests):
    return built_guests["mpi-bulk"]


@pytest.mark.usefixtures("mpi_bulk")
def test_the_cluster_benchmark_ends_with_one_json_object():
    shown = lostwax_lab("bench", "cluster", "--rounds=2", "--json").stdout
    result = json.loads(shown.splitlines()[-1])
    for key in ("mpi_latency_resident", "mpi_latency_fenced", "fenced_throughput"):
        assert result[key] > 0
    assert 0.9 < result["bytes_vs_image"] < 4


@pytest.mark.usefixtures("small")
def test_the_vmx_benchmark_ends_with_one_json_object():
    shown = lostwax_lab("bench", "vmx", "--guest", "small", "--json").stdout
    result = json.loads(shown.splitlines()[-1])
    assert result["cpus_still_virtualized"] == 0
    assert [len(side["runs"]) for side in result["login_seconds"].values()] == [1, 2]


def test_the_datapath_benchmark_ends_with_one_json_object():
    shown = lostwax_lab("bench", "datapath", "--quick", "--json").stdout
    result = json.loads(shown.splitlines()[-1])
    assert all(result[key] > 0 for key in (*datapath.AT_LEAST, "gbps_per_core"))
    assert len(result["gbps"]["unicast_1500"][result["unit"]]["runs"]) == datapath.QUICK.rounds


def test_the_terraform_benchmark_ends_with_one_json_object():
    shown = lostwax_lab("bench", "terraform", "--count=4", "--json").stdout
    result = json.loads(shown.splitlines()[-1])
    assert (result["count"], result["failures"], result["leaked"]) == (4, 0, 0)
    assert result["requests_per_instance"] >= 1


@pytest.mark.usefixtures("mariadb")
def test_the_middleware_benchmark_ends_with_one_json_object():
    shown = lostwax_lab("bench", "middleware", "--quick", "--json").stdout
    result = json.loads(shown.splitlines()[-1])
    assert result["crossings_vs_virtio"] > 0
    assert 0 < result["worst_speedup"] <= result["best_speedup"]
    # A commit that asks nothing of the host cannot be durable there.
    assert min(result["workloads"]["insert_1k"]["requests_per_row"].values()) >= 1


def test_the_board_benchmark_ends_with_one_json_object():
    result = json.loads(lostwax_lab("bench", "board", "--quick", "--json").stdout.splitlines()[-1])
    assert result.pop("limit_error") < 1
    assert all(result[key] > 0 for key in {*board.AT_LEAST, *board.AT_MOST} - {"limit_error"})
    assert set(result["p999_us"]) == {"direct", "iobond", "qsd"}
