"""Real builds. They need the package mirror, so this run of pytest enters no lab."""

import hashlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

from lostwax_lab.imagecheck.disk import opened
from lostwax_lab.pipeline.boots import TARGETS

pytestmark = [pytest.mark.full, pytest.mark.timeout(3600)]

ODD_PATH = "/srv/it's $(here)"
VARIABLES = f"""\ufeff
packages    = ["tree"]
files       = {{ "/etc/motd" = "motd", "{ODD_PATH}" = "site/" }}
scripts     = ["greet.sh"]
environment = {{ GREETING = "it's `here`" }}
"""
GREET = '\ufeff#!/bin/sh\necho "$GREETING $(id -u)" >/etc/greeting\n'

# What the images of some clouds come with.
SPOIL = r"""#!/bin/sh
set -e
sed -i 's#^UUID=\S* / #/dev/vda2 / #' /etc/fstab
rm -r /boot/efi/EFI/BOOT
echo MODULES=dep >/etc/initramfs-tools/conf.d/zz-portable
update-initramfs -u
echo 'datasource_list: [ NoCloud ]' >/etc/cloud/cloud.cfg.d/99_other.cfg
"""


def pipeline(folder, *options):
    command = [Path(sys.executable).with_name("lostwax-lab"), "pipeline", "--images-url=", "--json"]
    done = subprocess.run([*command, *options], cwd=folder, stdout=subprocess.PIPE, check=False)
    steps = json.loads(done.stdout.splitlines()[-1])["steps"]
    unusual = [step for step in steps if step["status"] != "ok" and step["stage"] != "publish"]
    return done.returncode, unusual, [step["name"] for step in steps if step["stage"] == "boot"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("builds")


@pytest.fixture(scope="module")
def base(folder):
    (folder / "site").mkdir()
    (folder / "site" / "index.html").write_text("home")
    (folder / "motd").write_text("welcome")
    (folder / "greet.sh").write_text(GREET, newline="\r\n")
    (folder / "Image.PKRVARS.HCL").write_text(VARIABLES, newline="\r\n")
    targets = [f"--target={target}" for target in TARGETS]
    outcome = pipeline(folder, "--name=base", "--var-file=Image.PKRVARS.HCL", *targets)
    assert outcome == (0, [], list(TARGETS))
    return folder / "output" / "base" / "base.qcow2"


def test_the_base_comes_with_its_results(base):
    with base.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    assert base.with_name("SHA256SUMS").read_text() == f"{digest}  base.qcow2\n"
    assert "\ntree " in base.with_name("packages.txt").read_text()
    assert len(json.loads(base.with_name("boot-profile.json").read_text())["chunks"]) > 1000


def test_the_base_has_what_was_asked_for_and_nothing_of_its_build(base):
    with opened(base) as disk:
        root = disk.root
        assert root.read("/etc/motd") == b"welcome"
        assert root.read(f"{ODD_PATH}/index.html") == b"home"
        assert root.read("/etc/greeting") == b"it's `here` 0\n"
        assert all(line.startswith("UUID=") for line in root.lines("/etc/fstab"))
        assert "console=ttyS0" in "".join(root.lines("/boot/grub/grub.cfg"))
        assert (root / "home").names() == (root / "var/lib/cloud/instances").names() == []
        for path in ("/etc/passwd", "/etc/shadow", "/etc/hosts", *root.glob("/etc/sudoers.d/*")):
            assert b"packer" not in root.read(path)
        assert b"debian.org" not in root.read("/etc/hosts")
        assert root.glob("/etc/ssh/sshd_config.d/*") == []
    searched = subprocess.run(["grep", "-qai", "lostwax", base], check=False)
    assert searched.returncode == 1


def test_customizing_grows_the_base_and_mends_what_a_script_spoils(folder, base):
    (folder / "spoil.sh").write_text(SPOIL)
    options = ('--var=scripts=["spoil.sh"]', "--var=size=3G", "--package=jq", "--target=ahci")
    assert pipeline(folder, "--name=custom", "--from", base, *options) == (0, [], ["ahci"])
    custom = folder / "output" / "custom"
    assert {"jq", "tree"} <= set((custom / "packages.txt").read_text().split())
    facts = subprocess.check_output(["qemu-img", "info", "--output=json", custom / "custom.qcow2"])
    assert json.loads(facts)["virtual-size"] == 3 << 30


def test_a_bad_variable_fails_the_build_by_name(folder):
    status, (step,), booted = pipeline(folder, "--name=bad", "--package=tree; reboot")
    assert (status, step["stage"], booted) == (1, "build", [])
    assert "no spaces or options" in step["message"]
