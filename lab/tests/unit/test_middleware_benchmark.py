from collections import Counter

from lostwax_lab.bench.middleware import report
from lostwax_lab.bench.middleware.database import Turn


def turns(*seconds, kicks, later=0):
    return [
        Turn(100, each, Counter(kicks=kicks, requests=50), Counter(kicks=later)) for each in seconds
    ]


def test_each_workload_is_held_against_its_faster_peer():
    result = report.summarize(
        {
            "insert_1k": {
                "lostwax": turns(1, 1, 9, kicks=100),
                "innodb": turns(2, 2.2, 2, kicks=200, later=100),
                "aria": turns(0.1, 5, 5, kicks=900),
            },
            "insert_4k": {
                "lostwax": turns(2, 2, 2, kicks=100),
                "innodb": turns(3, 3, 3, kicks=900),
                "aria": turns(1, 1.1, 1, kicks=200),
            },
            "scan_cached": {
                "lostwax": turns(10, 10, 10, kicks=50),
                "innodb": turns(1, 1, 1, kicks=0),
                "aria": turns(2, 2, 2, kicks=0),
            },
        }
    )
    workloads = result["workloads"]
    assert [each["peer"] for each in workloads.values()] == ["innodb", "aria", "innodb"]
    assert [each["crossings_vs_virtio"] for each in workloads.values()] == [0.333, 0.5, None]
    assert (result["crossings_vs_virtio"], result["crossings_without_write_back"]) == (0.5, 0.625)
    assert (result["worst_speedup"], result["best_speedup"]) == (0.5, 2)
    assert (workloads["scan_cached"]["speedup"], result["peer_vs_peer"]) == (0.1, 1.1)
    assert report.describe(result).startswith("crossings_vs_virtio: 0.5 ")
