"""What the user is shown, for deployments that a script plays."""

import io
from unittest import mock

import pytest
import rich.console

from lostwax_lab import wait
from lostwax_lab.clients.redfish import Redfish
from lostwax_lab.errors import DeployError, WaitError
from lostwax_lab.instance import Instance
from lostwax_lab.machine.console import Console
from lostwax_lab.machine.hardware import MIB
from lostwax_lab.node import Node
from lostwax_lab.timeline import Timeline


def status(percent, stage="os", stall=None):
    report = {"percent": percent, "filled_bytes": percent * MIB, "total_bytes": 100 * MIB}
    return {
        "error": None,
        "completed": percent == 100,
        "hypervisor": report | {"stage": stage, "stall": stall},
    }


@pytest.fixture
def instance(tmp_path, monkeypatch):
    monkeypatch.setattr(wait.time, "sleep", lambda _: None)
    instance = mock.create_autospec(Instance, instance=True)
    instance.node = mock.create_autospec(Node, instance=True)
    instance.node.bmc = mock.create_autospec(Redfish, instance=True)
    instance.console = Console(tmp_path / "console.log")
    instance.console.log.touch()
    instance.raise_if_failed.return_value = {"provision_state": "active"}
    instance.has_left.side_effect = lambda status: status["completed"]
    return instance


def follow(instance, expect=None):
    shown = io.StringIO()
    Timeline(instance, rich.console.Console(file=shown, force_terminal=False), expect).follow(
        60, expect_timeout=0
    )
    return [line.partition(" s  ")[2] for line in shown.getvalue().splitlines()]


def test_each_event_is_shown_once_and_in_order(instance):
    def play():
        yield status(1)
        yield status(5, stall="service")
        yield status(5, stall="service")
        instance.console.log.write_text("demo login: ")
        yield status(12)
        yield status(45)
        yield status(100)

    instance.status.side_effect = play()
    assert follow(instance, "login:") == [
        "power on",
        "the hypervisor is running",
        "OS booting",
        "stalled: waiting for the service",
        "login reached with 12% of the image copied",
        "copying: 45% of 100 MiB",
        "100% of the image is copied",
        "the hypervisor has left",
    ]


def test_leaving_is_not_enough_while_the_expected_text_is_missing(instance):
    instance.status.return_value = status(100)
    with pytest.raises(WaitError, match="'ready' on the console"):
        follow(instance, "ready")


def test_a_node_that_powers_off_mid_copy_is_a_failure(instance):
    instance.status.return_value = status(50)
    instance.node.bmc.powered.return_value = False
    with pytest.raises(DeployError, match="powered off mid-copy"):
        follow(instance)


def test_a_hypervisor_that_stops_under_a_running_guest_is_a_failure(instance):
    instance.status.return_value = status(50) | {"error": "the disk failed"}
    with pytest.raises(DeployError, match="the disk failed"):
        follow(instance)
