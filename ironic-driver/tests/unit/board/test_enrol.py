"""``openstack lostwax enrol``, up to Ironic's API. The lab's tests go on from there."""

import io
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import pytest
from osc_lib.exceptions import CommandError

from lostwax_client import base as commands, enrol, operations


@pytest.fixture
def cloud():
    """An Ironic that takes a node through ``states``, one at each look."""
    cloud = mock.create_autospec(operations.Operations, instance=True)
    cloud.nodes.return_value = cloud.find.return_value = []
    cloud.has_node.return_value = False
    cloud.states = ["enroll", "enroll", "verifying", "manageable", "available"]
    node = operations.Node.from_json(
        dict.fromkeys(operations._FIELDS)
        | {"uuid": "u", "properties": {}, "instance_info": {}, "last_error": "Bad certificate"}
        | {"extra": {"lostwax_enrolling": True}}
    )
    cloud.node.side_effect = lambda _: replace(node, state=cloud.states.pop(0))
    with mock.patch.object(commands, "cloud_of", autospec=True, return_value=cloud):
        yield cloud


@pytest.fixture
def run(base, cloud, monkeypatch):
    monkeypatch.setenv(enrol.PASSWORD_VARIABLE, "sesame")

    def run(*options, url=base.url):
        app = SimpleNamespace(stdout=io.StringIO(), stderr=io.StringIO())
        command = enrol.Enrol(app, None)
        arguments = command.get_parser("enrol").parse_args([url, "--interval=0.001", *options])
        return command.run(arguments), app.stderr.getvalue()

    return run


def verbs(cloud):
    return [call.args[1] for call in cloud.provision.call_args_list]


def test_the_password_file_wins_and_loses_its_line_end(run, cloud, tmp_path):
    (tmp_path / "password").write_bytes(b"from the file\r\n")
    assert run(f"--password-file={tmp_path / 'password'}", url="base.test/redfish/v1/")[0] == 0
    info = cloud.create.call_args_list[0].args[1]["driver_info"]
    assert info["redfish_password"] == "from the file"
    assert (info["redfish_address"], verbs(cloud)) == ("https://base.test", ["manage", "provide"])


def test_a_slot_with_a_volume_is_not_provided(run, cloud, base):
    base.add_volume()
    code, said = run()
    assert (code, verbs(cloud)) == (0, ["manage"])
    assert "adopt the node" in said


def test_a_node_that_fails_verification_ends_the_command_with_its_error(run, cloud):
    cloud.states = ["enroll", "enroll", "verifying", "enroll"]
    assert run() == (1, "u: Bad certificate.\n")


def test_a_node_that_was_made_by_hand_is_known_by_its_address(run, cloud):
    info = {"redfish_address": "base.test/", "redfish_system_id": "/redfish/v1/Systems/board-0"}
    cloud.nodes.return_value = [{"uuid": "u", "driver_info": info}]
    cloud.find.return_value = ["its port"]
    run()
    cloud.create.assert_not_called()


@pytest.mark.parametrize(("clash", "cause"), [("has_node", "this name"), ("find", "the address")])
def test_a_name_or_address_that_is_taken_makes_no_node(run, cloud, clash, cause):
    getattr(cloud, clash).return_value = ["another"]
    code, said = run()
    assert (code, cause in said) == (1, True)
    cloud.create.assert_not_called()


@pytest.mark.parametrize("url", ["http://base.test", "https://ironic:sesame@base.test", "https://"])
def test_a_url_that_would_show_the_password_is_refused(run, url, capsys):
    with pytest.raises(SystemExit):
        run(url=url)
    assert "sesame" not in capsys.readouterr().err


def test_each_lack_names_its_cure(run, base, cloud, monkeypatch):
    cloud.create.side_effect = CommandError("No conductor service registered which supports")
    assert "enabled_hardware_types" in run()[1]
    base.is_down = True
    with pytest.raises(CommandError, match="check that lostwax-board runs there"):
        run()
    monkeypatch.delenv(enrol.PASSWORD_VARIABLE)
    with pytest.raises(CommandError, match="--password-file"):
        run()
