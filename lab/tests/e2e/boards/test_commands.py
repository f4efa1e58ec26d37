"""`up --boards` and the commands that follow it, without privileges, beside the session's lab."""

import json
import os
import pty
import subprocess

import pytest

from lostwax_lab.paths import StateDir

from ..command import COMMAND, lostwax_lab

pytestmark = pytest.mark.full

BOARD = "base-0-board-0"
DEPLOY = """
import os, pathlib, sys
from lostwax_lab import image, lab, paths
from lostwax_lab.boards.guest import SlotGuest
rack = lab.Lab(paths.StateDir(pathlib.Path(os.environ["LOSTWAX_LAB_STATE"])))
guest = SlotGuest.deploy(rack.slots()[sys.argv[1]], image.Image.read(pathlib.Path(sys.argv[2])))
guest.wait_for_login()
guest.wait_for_ssh()
"""


@pytest.fixture(scope="module")
def run(lab, tmp_path_factory):
    state = StateDir(tmp_path_factory.mktemp("labs") / "a lab, with an awkward name?")

    def run(command, *arguments, status=0):
        return lostwax_lab(command, "--state", state.root, *arguments, status=status)

    run.state = state
    try:
        run("up", "--nodes=0", "--boards=1", "--vms=1")
        yield run
    finally:
        run("down")


def test_up_enrols_the_slots_and_can_be_repeated(run):
    run("up", "--nodes=0", "--boards=1")
    assert "cannot grow" in run("up", "--nodes=0", "--boards=2", status=1).stderr
    report = json.loads(run("status", "--json").stdout)
    states = {node["name"]: (node["provision_state"], node["power"]) for node in report["nodes"]}
    assert states == dict.fromkeys((BOARD, "base-0-vm-0"), ("available", "off"))
    assert [base["name"] for base in report["bases"]] == ["base-0"]


def test_ssh_and_the_console_reach_a_board(run, light):
    assert "powered off" in run("ssh", BOARD, "true", status=1).stderr
    run("exec", "--", COMMAND[-1].with_name("python"), "-c", DEPLOY, BOARD, light.path)
    assert run("ssh", BOARD, "hostname").stdout.strip() == BOARD

    terminal, its_end = pty.openpty()
    command = [*COMMAND, "console", "--state", run.state.root, BOARD]
    with subprocess.Popen(command, stdin=its_end, stdout=its_end) as attached:
        seen = b""
        for awaited, typed in ((b"login:", b"root\r"), (b"root # ", b"\x1d")):
            while awaited not in seen:
                seen += os.read(terminal, 4096)
            os.write(terminal, typed)
        assert attached.wait() == 0
    os.close(terminal)
    os.close(its_end)
    assert "login: root" in run("console", BOARD).stdout
