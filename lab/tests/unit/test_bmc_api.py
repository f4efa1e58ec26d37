"""The Redfish side of the BMC, for a node that stays off."""

import pytest

from lostwax_lab.bmc import app
from lostwax_lab.bmc.boot import Enabled, Override, Target
from lostwax_lab.machine.hardware import Hardware
from lostwax_lab.machine.spec import NodeSpec
from lostwax_lab.machine.storage import CDROM, DISK
from lostwax_lab.paths import StateDir


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    return StateDir(tmp_path_factory.mktemp("lab"))


@pytest.fixture(scope="module")
def client(state):
    return app.create(state).test_client()


@pytest.fixture
def system(state, tmp_path):
    spec = NodeSpec(state.nodes / tmp_path.name, 0, Hardware())
    spec.folder.mkdir(parents=True)
    spec.save()
    yield f"/redfish/v1/Systems/{spec.uuid}"
    spec.retire()


def override(client, system):
    boot = client.get(system).json["Boot"]
    return boot["BootSourceOverrideTarget"], boot["BootSourceOverrideEnabled"]


def test_a_node_that_was_racked_after_the_start_is_served(client, system):
    assert client.get("/redfish/v1/Systems").json["Members"] == [{"@odata.id": system}]
    assert client.get(system).json["PowerState"] == "Off"


def test_nodes_do_not_share_a_cd_drive(client, state, system):
    other = NodeSpec(state.nodes / "other", 1, Hardware())
    other.folder.mkdir()
    other.save()
    drives = [f"{path}/VirtualMedia/Cd" for path in (system, f"/redfish/v1/Systems/{other.uuid}")]
    client.patch(drives[0], json={"VerifyCertificate": True})
    assert [client.get(drive).json["VerifyCertificate"] for drive in drives] == [True, False]
    other.retire()


def test_an_unknown_node_is_not_found(client):
    assert client.get("/redfish/v1/Systems/nobody").status_code == 404


def test_a_patch_changes_only_what_it_names(client, system):
    client.patch(system, json={"Boot": {"BootSourceOverrideTarget": "Cd"}})
    assert override(client, system) == ("Cd", "Disabled")
    client.patch(system, json={"Boot": {"BootSourceOverrideEnabled": "Once"}})
    assert override(client, system) == ("Cd", "Once")


@pytest.mark.parametrize(
    "patch",
    [
        {"Boot": {"BootSourceOverrideTarget": "Pxe"}},
        {"Boot": {"BootSourceOverrideTarget": "Cd", "BootSourceOverrideEnabled": "Twice"}},
        {"Boot": {"BootSourceOverrideTarget": "Cd", "BootSourceOverrideMode": "Legacy"}},
        {"Boot": "Cd"},
        [],
    ],
)
def test_what_the_node_cannot_do_is_refused_and_changes_nothing(client, system, patch):
    assert client.patch(system, json=patch).status_code == 400
    assert override(client, system) == ("None", "Disabled")


@pytest.mark.parametrize(("reset", "status"), [("Nmi", 409), ("Dance", 400), ("ForceOff", 204)])
def test_resets_of_a_node_that_is_off(client, system, reset, status):
    answer = client.post(f"{system}/Actions/ComputerSystem.Reset", json={"ResetType": reset})
    assert answer.status_code == status


@pytest.mark.parametrize(
    ("enabled", "first", "second"),
    [
        (Enabled.DISABLED, DISK, DISK),
        (Enabled.ONCE, CDROM, DISK),
        (Enabled.CONTINUOUS, CDROM, CDROM),
    ],
)
def test_how_long_an_override_lasts(enabled, first, second):
    chosen = Override(Target.CD, enabled)
    assert (chosen.order[0], chosen.after_boot().order[0]) == (first, second)
    assert chosen.order[-1] == DISK
