import itertools
import random
import zlib
from unittest import mock
from xml.etree import ElementTree

import pytest

from lostwax_lab.bench.deploy import disks, picture, report, sides
from lostwax_lab.bench.deploy.stopwatch import AGENT, LOGIN, POWER_ON, WRITTEN, Run, Stopwatch
from lostwax_lab.guests import disk
from lostwax_lab.guests.commands import run


def ours(login):
    return Run({POWER_ON: 2, LOGIN: login})


def peer(writing):
    return Run({POWER_ON: 8, AGENT: 100, WRITTEN: 100 + writing, LOGIN: 200 + writing})


def samples(**formats):
    return report.Samples({}, [ours(48), ours(52)], formats, ready_iso=[Run({POWER_ON: 4})])


def test_phases_follow_the_clock_and_add_up():
    finished = Run({LOGIN: 60, POWER_ON: 2, AGENT: 50})
    assert list(finished.phases.items()) == [(POWER_ON, 2), (AGENT, 48), (LOGIN, 10)]
    assert finished.total == 60


def test_the_peer_counts_with_its_faster_format():
    result = report.summarize(
        {
            "small": samples(qcow2=[peer(50)], raw=[peer(100)]),
            "large": samples(qcow2=[peer(400)], raw=[peer(200)]),
        }
    )
    assert (result["speedup_small"], result["speedup_large"]) == (5, 8)
    assert [image["peer_format"] for image in result["images"].values()] == ["qcow2", "raw"]
    assert result["request_to_power_on_vs_stock"] == 0.25
    assert result["request_to_power_on_vs_ready_iso"] == 0.5
    assert result["images"]["small"]["ours_vs_ours"] == 1.083


def test_the_picture_has_every_phase_to_one_scale():
    drawn = picture.draw(report.summarize({"small": samples(qcow2=[peer(50)])}))
    svg = ElementTree.fromstring(drawn)
    bars = [float(it.get("width")) for it in svg.findall("{*}rect") if it.get("height") == "22.0"]
    seconds = [2, 48, 8, 92, 50, 100]
    assert bars == pytest.approx([each * bars[-1] / 100 for each in seconds], abs=0.1)
    assert {"50 s", "250 s"} <= set(svg.itertext())


def test_a_miss_is_named_and_what_did_not_run_has_no_figure():
    large = samples(qcow2=[peer(100)])
    large.expected_raw_seconds = 500
    result = report.summarize({"large": large})
    assert not {"speedup_small", "speedup_large_fast_track"} & result.keys()
    assert result["images"]["large"]["peer_write_seconds"] == {
        "qcow2": 100,
        "raw_extrapolated": 500,
    }
    assert "MISSES the target, 7" in report.describe(result)


@pytest.mark.parametrize(
    ("transfer", "writing", "lost", "waited"),
    [(10, 20, None, 20), (60, 80, None, 80), (90, 120, 100, 100), (300, 320, 300, 30)],
)
def test_the_raw_trial_ends_as_soon_as_it_has_lost(monkeypatch, transfer, writing, lost, waited):
    now, size = 0, 10_000 * disk.MIB
    start = iter([0, 2 * disk.MIB])

    def reaches(_mark, timeout):
        nonlocal now
        now = min(now + timeout, writing)
        return now == writing

    def received():
        return next(start, size * now // transfer)

    monkeypatch.setattr(sides.time, "monotonic", lambda: now)
    watch = mock.create_autospec(Stopwatch, instance=True)
    watch.reaches.side_effect = reaches
    assert (sides.losing_time(watch, received, size, seconds_to_beat=100), now) == (lost, waited)


def test_the_filler_compresses_like_the_guest_and_never_repeats(tmp_path):
    words = [random.Random(n).randbytes(6) for n in range(200)]
    data = b"".join(random.Random(0).choices(words, k=8192))
    guest = tmp_path / "guest.raw"
    guest.write_bytes(bytes(8192) + data)
    blocks = list(itertools.islice(disks.filler(guest), 3 * len(data) // 4096))
    assert len(set(blocks)) == len(blocks)
    assert 0.95 < len(zlib.compress(b"".join(blocks))) / len(zlib.compress(data)) / 3 < 1.05


def test_a_grown_image_holds_the_data_in_both_formats(tmp_path):
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/file").write_bytes(b"content " * disk.MIB)
    guest, image = tmp_path / "guest.raw", tmp_path / "image.raw"
    layer = disk.pack(tmp_path / "tree", tmp_path / "layer.tar")
    disk.assemble(guest, 64 * disk.MIB, tmp_path / "tree", [layer], tmp_path)
    disks.build(guest, 40 * disk.MIB, image, tmp_path)
    assert image.stat().st_size == 104 * disk.MIB
    assert b"No problems found" in run("sgdisk", "--verify", image)
    added = run("debugfs", "-R", "cat /data-0", f"{image}?offset={disk.ROOT_START}")
    assert added == b"".join(itertools.islice(disks.filler(guest), 40 * 256))
    run("qemu-img", "compare", image, tmp_path / "image.zstd.qcow2")
