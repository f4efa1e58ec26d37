"""What `lostwax-lab up --openstack` has started. The session's end checks `down`."""

import json

import pytest

from lostwax_lab import host
from lostwax_lab.openstack import ALL

from ..e2e.command import lostwax_lab

pytestmark = pytest.mark.full


def test_every_service_runs(lab):
    services = json.loads(lostwax_lab("status", "--json", "--state", lab.state.root).stdout)
    assert {*ALL, "ironic", "mariadb", "rabbitmq", "nova-compute"} <= services["services"].keys()


def test_horizon_is_on_the_hosts_loopback_alone(lab, outside, announced):
    assert outside.Sockets().listening_at(announced.port) == [f"127.0.0.1:{announced.port}"]
    assert host.run("ip", "route", "show", "default") == ""


def test_exec_logs_in_as_a_member(lab, cloud):
    command = ("openstack", "token", "issue", "-fvalue", "-cproject_id")
    done = lostwax_lab("exec", "--state", lab.state.root, "--user=demo", "--", *command)
    assert done.stdout.strip() == cloud.project_id("demo")
    granted = cloud.client("identity").get(
        f"/role_assignments?scope.project.id={cloud.project_id('demo')}&include_names"
    )
    assert [each["role"]["name"] for each in granted["role_assignments"]] == ["member"]
