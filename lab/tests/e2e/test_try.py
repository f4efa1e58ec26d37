"""`try`, `demo` and `bench`: the commands that deploy."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from lostwax_lab import paths, wait
from lostwax_lab.bench.boot import LIMITS
from lostwax_lab.guests.small import PAYLOAD
from lostwax_lab.lab import discard
from lostwax_lab.paths import StateDir
from lostwax_lab.rack import namespace

from . import disks
from .command import COMMAND, lostwax_lab

# Only inside a lab does every user have the capabilities that `lostwax_lab` drops.
pytestmark = pytest.mark.usefixtures("lab")


@pytest.fixture
def runs(tmp_path, monkeypatch):
    """Sends the private labs of the commands under test to a folder that is ours."""
    for output in (paths.hypervisor(), paths.image_service().parent):
        (tmp_path / output.name).symlink_to(output)
    monkeypatch.setenv("LOSTWAX_BUILD_DIR", str(tmp_path))
    return tmp_path / "lab-runs"


def test_try_deploys_a_qcow2_and_keeps_the_disk(small, payload, runs, tmp_path):
    image, kept = tmp_path / "my image.qcow2", tmp_path / "kept.raw"
    disks.tool("qemu-img", "convert", "-O", "qcow2", small.path, image)
    shown = lostwax_lab("try", image, "--expect", "trial login:", "--keep-disk", kept).stdout
    assert "the hypervisor has left" in shown
    assert b"No problems found" in disks.tool("sgdisk", "--verify", kept)
    assert disks.read_file(kept, PAYLOAD) == payload
    assert not list(runs.iterdir())


def test_try_says_why_an_image_cannot_boot_and_keeps_the_logs(runs, tmp_path):
    image = tmp_path / "noise.raw"
    image.write_bytes(disks.GARBAGE)
    said = lostwax_lab("try", image, status=1).stderr
    assert "GPT" in said
    assert "Traceback" not in said
    kept = StateDir(Path(re.search(r"kept in (.*)", said)[1]))
    assert kept.log("ironic").stat().st_size
    assert not namespace.is_running(kept)
    assert not list(kept.root.rglob("*.raw"))


def test_the_lab_of_a_killed_try_ends_with_it(small, runs):
    with subprocess.Popen([*COMMAND, "try", small.path], stdout=subprocess.DEVNULL) as command:
        ready = wait.until(lambda: next(runs.glob("*/run/ready"), None), "the lab", timeout=120)
        command.kill()
    state = StateDir(ready.parents[1])
    wait.until(lambda: not namespace.is_running(state), "the lab to end", timeout=60)


@pytest.mark.full
def test_try_fails_when_the_expected_text_never_comes(small, runs):
    said = lostwax_lab(
        "try", small.path, "--expect", "never", "--expect-timeout", "1", status=1
    ).stderr
    assert "'never' on the console" in said


@pytest.mark.full
@pytest.mark.usefixtures("debian")
def test_the_demo_shows_its_timeline_and_is_safe_to_repeat(lab):
    state = StateDir(lab.state.root / "demo")
    try:
        shown = lostwax_lab("demo", "--state", state.root).stdout
        assert re.search(
            r"power on.*OS booting.*the hypervisor has left.* ssh .* down", shown, re.S
        )
        assert re.search(r"login reached with \d+% of the image copied", shown)
        lostwax_lab("ssh", "--state", state.root, "demo", "touch mine")

        assert "already deployed" in lostwax_lab("demo", "--state", state.root).stdout
        found = lostwax_lab("ssh", "--state", state.root, "demo", "hostname; ls; nproc").stdout
        assert found.split() == ["demo", "mine", "2"]
    finally:
        discard(state)


@pytest.mark.full
@pytest.mark.timeout(3600)
@pytest.mark.usefixtures("debian")
def test_the_boot_benchmark_ends_with_one_json_object():
    result = json.loads(lostwax_lab("bench", "boot", "--json").stdout.splitlines()[-1])
    assert set(LIMITS) <= set(result)
    assert result["cpus_still_virtualized"] == 0
    assert result["reserved_mib"] > 0
    assert result["profile_mib"] > 0
    assert [len(side["runs"]) for side in result["login_seconds"].values()] == [3, 4]
