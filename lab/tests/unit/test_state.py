"""The state folder, and finding the lab that owns it."""

import subprocess
import sys

import pytest

from lostwax_lab import network
from lostwax_lab.errors import LabError
from lostwax_lab.machine.hardware import Hardware
from lostwax_lab.machine.spec import NodeSpec
from lostwax_lab.paths import StateDir
from lostwax_lab.rack import namespace


def test_a_folder_of_other_files_is_not_taken_over(tmp_path):
    (tmp_path / "logs").write_text("mine")
    with pytest.raises(LabError, match="not a lab's"):
        StateDir(tmp_path).claim()
    assert [path.name for path in tmp_path.iterdir()] == ["logs"]


def test_a_path_that_ironic_would_expand_is_refused(tmp_path):
    with pytest.raises(LabError, match="cannot hold the"):
        StateDir(tmp_path / "$host").claim()


def test_a_lab_runs_for_as_long_as_its_lock_is_held(tmp_path):
    state = StateDir(tmp_path)
    state.claim()
    with namespace.try_lock(state):
        assert namespace.is_running(state)
        assert namespace.try_lock(state) is None
    assert not namespace.is_running(state)


def test_only_a_living_supervisor_is_found(tmp_path):
    state = StateDir(tmp_path)
    state.claim()
    state.run.mkdir()
    script = (
        "import pathlib, sys; from lostwax_lab import paths;"
        "from lostwax_lab.rack import namespace;"
        "namespace.announce(paths.StateDir(pathlib.Path(sys.argv[1]))); sys.stdin.read()"
    )
    command = [sys.executable, "-c", script, tmp_path]
    with namespace.try_lock(state), subprocess.Popen(command, stdin=subprocess.PIPE) as supervisor:
        assert namespace.supervisor_pid(state) == supervisor.pid
    assert not namespace.stop(state)


def test_a_retired_node_keeps_only_its_logs(tmp_path):
    state = StateDir(tmp_path)
    spec = NodeSpec(state.nodes / "one", 3, Hardware(cpus=4, nic="e1000"))
    spec.folder.mkdir(parents=True)
    for path in (spec.disk, spec.firmware_vars, spec.console_log):
        path.touch()
    spec.save()
    assert NodeSpec.load_all(state) == [spec]
    spec.retire()
    assert list(spec.folder.iterdir()) == [spec.console_log]


@pytest.mark.parametrize("switch", network.SWITCHES, ids=lambda switch: switch.name)
def test_a_full_rack_has_no_clash_of_addresses(switch):
    slots = range(network.MAX_NODES)
    assert switch.rack_address < switch.address(slots[0])
    assert switch.address(slots[-1]) < switch.leased_range[0]
    assert switch.leased_range[1] < switch.subnet.broadcast_address
    assert len({switch.mac(slot) for slot in slots}) == len(slots)
    assert len(switch.port(slots[-1])) < 16, "the kernel's limit on an interface's name"
