"""The image pipeline, as CI would run it. lab/tests/templates has the builds."""

import json
import subprocess
from xml.etree import ElementTree

import pytest

from lostwax_lab import imagecheck, network, terraform
from lostwax_lab.guests.disk import ROOT_START
from lostwax_lab.pipeline import packer
from lostwax_lab.terraform import Workspace

from . import disks
from .command import lostwax_lab


def pipeline(lab, name, output, *options, status=0):
    service = ("--images-url", network.url(network.IMAGES_PORT), "--token-file", lab.state.token)
    return lostwax_lab(
        "pipeline", "--name", name, "--output", output, *service, *options, status=status
    )


def failures(output):
    cases = ElementTree.parse(output / "junit.xml").iterfind(".//testcase[failure]")
    return {
        f"{case.get('classname')} {case.get('name')}": case.findtext("failure") for case in cases
    }


def assert_not_published(lab, name, output):
    assert name not in [image["name"] for image in lab.images.get("/v1/images")["images"]]
    assert not (output / "SHA256SUMS").exists()


@pytest.mark.full
def test_the_stock_debian_passes_the_check(debian):
    report = imagecheck.check(debian.path)
    unusual = {each.name for each in report.verdicts if each.status != imagecheck.Status.PASSED}
    assert (unusual, report.passed, report.user) == ({"signed-loader"}, True, "debian")


@pytest.mark.full
def test_an_image_that_passes_is_published_with_its_profile(lab, small, tmp_path):
    image, output = tmp_path / "own.qcow2", tmp_path / "results"
    disks.with_kernel_options(small.path, tmp_path / "own.raw", "pipeline=passes")
    subprocess.run(["qemu-img", "convert", "-O", "qcow2", tmp_path / "own.raw", image], check=True)
    pipeline(lab, "own", output, "--image", image, "--target=nvme")
    assert failures(output) == {}
    subprocess.run(["sha256sum", "--check", output / "SHA256SUMS"], cwd=tmp_path, check=True)
    profile = json.loads((output / "boot-profile.json").read_text())
    assert len(profile["chunks"]) > 100
    assert lab.images.get("/v1/images/own/profile") == profile
    lab.images.request("DELETE", "/v1/images/own")

    image.rename(output / image.name)
    space = Workspace(tmp_path / "terraform", terraform.lab_login(lab.state))
    space.write((packer.templates() / "terraform" / "main.tf").read_text(), "provider.tf")
    space.set_variables(results=output)
    space.apply()
    name = space.output("image").removeprefix("lostwax://")
    assert lab.images.get(f"/v1/images/{name}/profile") == profile
    assert space.plan() == {}
    space.destroy()


def test_an_image_that_fails_the_check_is_neither_booted_nor_published(lab, tmp_path):
    (tmp_path / "blank.raw").write_bytes(bytes(1 << 20))
    output = tmp_path / "results"
    pipeline(lab, "blank", output, "--image", tmp_path / "blank.raw", status=1)
    assert list(failures(output)) == ["check esp"]
    assert not list(output.glob("console-*"))
    assert_not_published(lab, "blank", output)


@pytest.mark.full
def test_an_image_is_booted_on_a_board(lab, small, tmp_path):
    pipeline(lab, "boarded", tmp_path, "--image", small.path, "--target=board")
    assert failures(tmp_path) == {}
    assert "base-board-0 login:" in (tmp_path / "console-board.log").read_text()
    assert json.loads((tmp_path / "boot-profile.json").read_text())["chunks"]
    lab.images.request("DELETE", "/v1/images/boarded")


@pytest.mark.full
def test_an_image_that_does_not_boot_is_not_published(lab, small, tmp_path):
    disks.with_kernel_options(small.path, tmp_path / "hangs.raw", "rdinit=/absent")
    output = tmp_path / "results"
    options = ("--image", tmp_path / "hangs.raw", "--target=vm", "--boot-timeout=30")
    pipeline(lab, "hangs", output, *options, status=1)
    assert "Gave up after 30 s" in failures(output)["boot vm"]
    assert_not_published(lab, "hangs", output)


def test_mistakes_are_refused_before_any_work(lab, small, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "holds other files" in pipeline(lab, "new", tmp_path, status=1).stderr
    lab.images.upload("/v1/images/taken", small.path)
    assert "Give another --name" in pipeline(lab, "taken", tmp_path / "out", status=1).stderr
    lab.images.request("DELETE", "/v1/images/taken")
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]


def test_a_root_that_cannot_be_read_stops_the_pipeline(lab, small, tmp_path):
    image, output = tmp_path / "locked.raw", tmp_path / "results"
    subprocess.run(["cp", "--sparse=always", small.path, image], check=True)
    with image.open("r+b") as file:
        file.seek(ROOT_START)
        file.write(b"LUKS" * 1024)
    pipeline(lab, "locked", output, "--image", image, status=1)
    assert "--allow-unread" in failures(output)["check root"]
    assert_not_published(lab, "locked", output)
