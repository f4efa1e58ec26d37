"""The arithmetic of `bench cluster`."""

from lostwax_lab.bench.cluster import report


def test_each_turn_is_held_against_its_native_neighbours():
    latencies = [("native", 100), ("resident", 150), ("native", 200), ("fenced", 600)]
    throughputs = [("native", 90), ("fenced", 45), ("native", 90)]
    result = report.summarize([*latencies, ("native", 400)], throughputs, 100, 140)
    assert (result["mpi_latency_resident"], result["mpi_latency_fenced"]) == (1, 2)
    assert (result["mpi_latency_native_vs_native"], result["bytes_vs_image"]) == (2, 1.4)
    lines = report.describe(result).splitlines()
    assert [line.split()[:2] for line in lines if "MISSES" in line] == [
        ["fenced_throughput", "0.5"]
    ]
