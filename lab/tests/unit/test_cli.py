"""What the command says to input that it cannot use. No lab is started."""

import json
import subprocess
import sys

import pytest

from lostwax_lab.cli import cli
from lostwax_lab.machine import firmware
from lostwax_lab.machine.hardware import Hardware


@pytest.fixture
def run(tmp_path):
    (tmp_path / "disk.raw").write_bytes(b"x" * 512)

    def run(*arguments):
        done = subprocess.run(
            [sys.executable, "-c", "from lostwax_lab.cli import main; main()", *arguments],
            cwd=tmp_path,
            env={"LOSTWAX_BUILD_DIR": str(tmp_path), "PATH": "/usr/bin:/bin"},
            capture_output=True,
            text=True,
            check=False,
        )
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.mark.parametrize("command", [cli, *cli.commands.values()], ids=lambda command: command.name)
def test_help_has_an_example(command):
    assert command.epilog.startswith("Example: lostwax-lab ")


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["try", "disk.raw", "--controller", "scsi"], "scsi is not supported yet. Use ahci or"),
        (["check", "--nic", "pcnet"], "pcnet is not supported yet. Use e1000 or e1000e or"),
        (["check", "--sector-bytes", "4096"], "only 512-byte sectors. Use nvme."),
        (["check", "--controller", "IDE", "--iommu", "amd"], "takes no IOMMU"),
        (["try", "disk.raw", "--cpu-vendor", "arm"], "arm is not supported yet. Use intel or amd."),
        (["try", "disk.raw", "--cpu-vendor", "Intel"], "Run: make bochs"),
        (["check", "--cpu-vendor", "intel", "--emulator", "qemu"], "QEMU does not emulate VT-x"),
        (["check", "--cpu-vendor", "intel", "--controller", "nvme"], "A Bochs node has only IDE."),
        (["check", "--emulator", "bochs", "--cpus", "9"], "up to 8 CPUs"),
        (["up", "--cpu-vendor", "intel", "--secure-boot"], "A Bochs node has no Secure Boot."),
        (["bench", "vmx"], "Run: make bochs"),
        (["try", "disk.raw", "--cpus", "0"], "not in the range"),
        (["try", "missing.raw"], "'missing.raw' does not exist"),
        (["try", "/dev/null"], "is not a file"),
        (["try", "disk.raw", "--keep-disk", "./disk.raw"], "would overwrite the image"),
        (["try", "disk.raw", "--keep-disk", "no/such.raw"], "cannot write in no"),
        (["try", "disk.raw", "--keep-disk", "/dev/null"], "plain files"),
        (["bench", "boot", "--runs", "2"], "not in the range"),
        (["up", "--bmc-quirk", "sulks"], "no quirk 'sulks'. There are: require-etag,"),
        (["up", "--bmc-quirk", "node-7=extra-reset"], "names 'node-7'. The nodes are: node-0"),
        (["firmware", "2 0", "bios.fd"], "'2 0' is not a version"),
        (["firmware", "2.0", "bios.fd", "--code", "disk.raw"], "not UEFI firmware"),
        (["firmware", "2.0", "disk.raw"], "File exists"),
        (["exec", "--", "true"], "lostwax-lab up"),
        (["ssh", "node-0"], "lostwax-lab up"),
        (["console", "node-0"], "has no node 'node-0'"),
    ],
)
def test_the_cause_is_named(run, arguments, phrase):
    done = run(*arguments)
    assert done.returncode != 0
    assert phrase in done.stderr


def test_an_empty_image_is_refused(run, tmp_path):
    (tmp_path / "empty.raw").touch()
    assert "is empty" in run("try", "empty.raw").stderr


def test_a_firmware_image_is_one_that_the_bmc_takes(run, tmp_path):
    assert run("firmware", "2.0.0", "bios.fd", "--secure-boot").returncode == 0
    image = (tmp_path / "bios.fd").read_bytes()
    assert firmware.verify(image, Hardware(secure_boot=True)) == "2.0.0"


def test_status_and_down_without_a_lab(run):
    status = run("status", "--json")
    assert (status.returncode, json.loads(status.stdout)["running"]) == (1, False)
    assert run("down").returncode == 0
