"""`up`, `down`, `status`, `exec` and `console`, in a second lab beside the session's."""

import json
import os
import pty
import signal
import subprocess

import pytest

from lostwax_lab import wait
from lostwax_lab.instance import BOOT_TIMEOUT
from lostwax_lab.machine.console import Console
from lostwax_lab.machine.spec import NodeSpec
from lostwax_lab.paths import StateDir
from lostwax_lab.rack import namespace

from .command import COMMAND, lostwax_lab, processes_in

POWER_ON = (
    "import sys; from lostwax_lab.clients.redfish import Redfish; Redfish(sys.argv[1]).reset('On')"
)


@pytest.fixture(scope="module")
def state(lab, tmp_path_factory):
    state = StateDir(tmp_path_factory.mktemp("labs") / "a lab, with an awkward name?")
    lostwax_lab("up", "--state", state.root)
    yield state
    lostwax_lab("down", "--state", state.root)


def inside(state, *command, status=0):
    return lostwax_lab("exec", "--state", state.root, "--", *command, status=status).stdout.strip()


def report(state, status=0):
    return json.loads(lostwax_lab("status", "--state", state.root, "--json", status=status).stdout)


def power_on(state):
    (spec,) = NodeSpec.load_all(state)
    inside(state, COMMAND[-1].with_name("python"), "-c", POWER_ON, spec.uuid)
    return spec


def test_up_gives_an_available_node_and_can_be_repeated(lab, state):
    pid = namespace.supervisor_pid(state)
    lostwax_lab("up", "--state", state.root)
    assert namespace.supervisor_pid(state) == pid
    (node,) = report(state)["nodes"]
    assert (node["name"], node["provision_state"], node["power"]) == ("node-0", "available", "off")
    assert "node-0" not in [node["name"] for node in lab.ironic.get("/v1/nodes")["nodes"]]


def test_the_lab_has_no_route_out(state):
    routes = json.loads(inside(state, "ip", "-json", "route"))
    assert {route["dst"] for route in routes} == {"10.77.0.0/24", "10.78.0.0/24"}
    links = json.loads(inside(state, "ip", "-json", "link"))
    names = {"lo", "management", "management0", "tenant", "tenant0"}
    assert {link["ifname"] for link in links if "UP" in link["flags"]} == names


def test_exec_passes_on_words_and_status(state):
    assert inside(state, "printf", "%s", "$HOME; --json") == "$HOME; --json"
    inside(state, "sh", "-c", "exit 7", status=7)


def test_exec_has_the_client_that_the_manual_uses(state):
    drivers = inside(state, "baremetal", "driver", "list", "-f", "value")
    assert "lostwax" in drivers.split()


def test_the_console_takes_keys_and_detaches(state):
    spec = power_on(state)
    terminal, its_end = pty.openpty()
    command = [*COMMAND, "console", "--state", state.root, spec.name]
    Console(spec.console_log).wait_for("Shell>", BOOT_TIMEOUT)
    with subprocess.Popen(command, stdin=its_end, stdout=its_end) as attached:
        seen = b""
        while b"Shell>" not in seen:
            seen += os.read(terminal, 4096)
        os.write(terminal, b"ver\r")
        while b"EDK II" not in seen.partition(b"Shell>")[2]:
            seen += os.read(terminal, 4096)
        os.write(terminal, b"\x1d")
        assert attached.wait() == 0
    os.close(terminal)
    os.close(its_end)
    logged = lostwax_lab("console", "--state", state.root, spec.name).stdout
    assert "EDK II" in logged.partition("Shell>")[2]


def test_a_crash_leaves_no_process_and_the_lab_starts_again(state):
    power_on(state)
    network = inside(state, "readlink", "/proc/self/ns/net")
    assert len(processes_in(network)) > len(report(state)["services"])

    os.kill(namespace.supervisor_pid(state), signal.SIGKILL)
    wait.until(lambda: not processes_in(network), "the lab's processes to end", timeout=60)
    assert not report(state, status=1)["running"]

    lostwax_lab("up", "--state", state.root)
    assert report(state)["nodes"][0]["power"] == "off"
