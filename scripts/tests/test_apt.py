"""Set-up says what it will install, and uses sudo only with consent."""

import os

import pytest

INSTALL = "source scripts/lib/common.sh; source scripts/lib/apt.sh; apt_install"


@pytest.fixture(autouse=True)
def debian(machine):
    machine.program("id", "echo 1000")
    machine.program("dpkg-query", "echo installed mtools; echo config-files ovmf")
    machine.program("apt-get", 'echo "apt-get $*"')
    machine.program("sudo", 'printf "sudo "; env "$@"')


def answering(machine, answer):
    keyboard, terminal = os.openpty()
    try:
        os.write(keyboard, f"{answer}\n".encode())
        return machine.run(f"{INSTALL} mtools ovmf gdisk", stdin=terminal)
    finally:
        os.close(keyboard)
        os.close(terminal)


def test_nothing_happens_when_all_is_installed(machine):
    result = machine.run(f"{INSTALL} mtools")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_one_yes_installs_the_missing_packages(machine):
    result = answering(machine, "Yes")
    update, install = result.stdout.splitlines()
    assert "\novmf gdisk\n" in result.stderr
    assert update.startswith("sudo apt-get update")
    assert install.startswith("sudo apt-get install")
    assert install.endswith("--no-remove ovmf gdisk")


@pytest.mark.parametrize("answer", ["n", "", "yesterday"])
def test_any_other_answer_runs_nothing(machine, answer):
    result = answering(machine, answer)
    assert (result.returncode, result.stdout) == (1, "")
    assert "nothing was installed" in result.stderr


def test_without_a_terminal_consent_comes_from_the_environment(machine):
    refused = machine.run(f"{INSTALL} gdisk")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "LOSTWAX_ASSUME_YES=1" in refused.stderr
    assert "sudo apt-get install" in machine.run(f"{INSTALL} gdisk", LOSTWAX_ASSUME_YES="1").stdout


def test_root_needs_neither_sudo_nor_consent(machine):
    machine.program("id", "echo 0")
    assert machine.run(f"{INSTALL} gdisk").stdout.splitlines()[1].startswith("apt-get install")
