import json
import logging
from datetime import datetime
from unittest import mock

import pytest
from ironic.common import context, rpc
from ironic.conductor import task_manager
from ironic.conf import CONF
from ironic.objects.node import Node
from oslo_messaging.notify import notifier

from lostwax_ironic import client, conf, progress, status
from lostwax_ironic.client import Deployment, Hypervisor, Image

MB = 1_000_000


def shown(conductor):
    return conductor.node.properties.get("lostwax_status")


@pytest.fixture
def report(copying, service, later):
    """Return a function that lets time pass, has the hypervisor report, and polls."""

    def report(seconds, megabytes, stall=None):
        later(seconds)
        service.change(hypervisor=Hypervisor("os", 0, stall, megabytes * MB, 1000 * MB))
        copying.poll()
        return shown(copying)

    return report


@pytest.fixture
def notified(configure, caplog):
    """Return a function that lists what oslo.messaging's log driver has been given."""
    CONF.register_opts(notifier._notifier_opts, group="oslo_messaging_notifications")
    configure("oslo_messaging_notifications", driver=["log"])
    configure(None, notification_level="info")
    caplog.set_level(logging.INFO)
    name = "oslo.messaging.notification.baremetal.node.lostwax_status"
    with mock.patch.object(rpc, "VERSIONED_NOTIFIER"):
        rpc.init(CONF)
        yield lambda: [
            json.loads(each.message)
            for phase in ("setup", "call")
            for each in caplog.get_records(phase)
            if name in each.name
        ]


def test_percent_rate_and_eta(report):
    assert report(10, 100)["bytes_per_second"] is None
    now = report(100, 300)
    assert (now["state"], now["hypervisor"], now["percent"]) == ("copying", "os", 30.0)
    assert now["bytes_per_second"] == pytest.approx(2 * MB, rel=0.2)
    assert now["eta_seconds"] == pytest.approx(700 * MB / now["bytes_per_second"], abs=1)
    assert 2 * MB < report(10, 400)["bytes_per_second"] < 9 * MB

    stalled = report(10, 400, "service")
    assert [stalled[key] for key in ("stall", "bytes_per_second", "eta_seconds")] == [
        "service",
        0,
        None,
    ]
    assert report(10, 350)["bytes_per_second"] is None


def test_writes_are_rationed_and_renewed_before_they_go_stale(report, configure):
    configure("lostwax", status_interval=40)
    first = report(40, 1)
    with mock.patch.object(Node, "reserve", autospec=True) as reserve:
        assert report(1, 2) == first
    reserve.assert_not_called()

    report(40, 3)
    idle = report(40, 3)
    assert report(40, 3) == idle
    renewed = report(21, 3)
    assert idle["updated_at"] < renewed["updated_at"] < idle["stale_at"] < renewed["stale_at"]


def test_the_node_is_locked_only_for_the_write_and_a_busy_one_is_skipped(copying):
    admin, node = context.get_admin_context(), copying.node
    failed = Deployment("d", "streaming", error="at db7.internal")
    with task_manager.acquire(admin, node.uuid, shared=True) as task:
        with task_manager.acquire(admin, node.uuid):
            progress.show(task, failed)
        node.refresh()
        assert shown(copying)["state"] == "copying"
        progress.show(task, failed)
        node.refresh()
        assert (shown(copying)["state"], node.reservation, task.shared) == ("failed", None, True)
    assert "db7" not in json.dumps(node.properties)


def test_a_late_look_does_not_outlive_the_deployment(copying):
    with task_manager.acquire(context.get_admin_context(), copying.node.uuid, shared=True) as task:
        copying.undeploy()
        progress.show(task, Deployment("d", "revoked"))
    copying.node.refresh()
    assert shown(copying) is None


def test_what_someone_else_wrote_is_replaced(copying):
    sound = shown(copying)
    for junk in ("x", [], {"state": "done"}, sound | {"done_bytes": "many"}):
        copying.node.properties = {"cpus": 2, "lostwax_status": junk}
        copying.poll()
        assert (shown(copying)["state"], shown(copying)["done_bytes"]) == ("copying", None)
        assert copying.node.properties["cpus"] == 2


def test_a_first_import_shows_progress(conductor, service, later):
    service.api.import_image.side_effect = lambda name, *_: Image(name, "importing")
    conductor.deploy()
    for received in (MB, 3 * MB):
        later(100)
        service.api.image.return_value = Image("i", "importing", None, None, received, 4 * MB)
        conductor.poll()
    now = shown(conductor)
    assert (now["state"], now["percent"]) == ("importing", 75.0)
    assert now["eta_seconds"] == pytest.approx(50, rel=0.2)


def test_an_upload_reports_as_it_goes(web, tmp_path):
    web.serve("/v1/images/disk", b'{"name": "disk", "state": "ready"}')
    (tmp_path / "disk").write_bytes(bytes(100_000))
    heard = []
    with (
        (tmp_path / "disk").open("rb") as data,
        mock.patch("lostwax_ironic.uploads._REPORT_SECONDS", 0),
    ):
        client.Client(conf.Endpoint(web.url, "t"), heard.append).upload_image(
            "disk", data, None, 60
        )
    percents = [status.of_import(image).percent for image in heard]
    assert percents[0] == 0 < percents[1] < percents[-1] == 100
    assert web.requests[0].body == bytes(100_000)


@pytest.mark.parametrize(
    ("fields", "resident", "expected"),
    [
        ({"state": "new"}, False, ("starting", None)),
        ({"background_copy": False, "hypervisor": Hypervisor("loader")}, False, ("copying", None)),
        ({"background_copy": False, "hypervisor": Hypervisor("os")}, False, ("paused", None)),
        ({"state": "revoked"}, False, ("failed", None)),
        ({"completed": True, "hypervisor": Hypervisor("os", 500)}, False, ("leaving", None)),
        (
            {"completed": True, "released": True, "hypervisor": Hypervisor("os", 500)},
            False,
            ("done", None),
        ),
        ({"completed": True, "hypervisor": Hypervisor("resident")}, True, ("resident", None)),
        (
            {"completed": True, "hypervisor": Hypervisor("resident", alive=False)},
            True,
            ("resident", "link"),
        ),
    ],
)
def test_states(fields, resident, expected):
    look = status.of_deployment(
        Deployment(**{"id": "d", "state": "streaming", **fields}), resident=resident
    )
    assert (look.state, look.stall) == expected


def test_a_whole_deployment_is_announced(notified, copying, report, service, later):
    report(10, 5, "disk")
    report(10, 5, "disk")
    before = len(notified())
    report(100, 5, "disk")
    assert len(notified()) == before
    service.complete()
    copying.poll()
    service.change(state="revoked", hypervisor=Hypervisor("left", 0, None, MB, MB))
    copying.poll()

    data = [each["payload"]["ironic_object.data"] for each in notified()]
    assert [
        (
            each["event_type"].removeprefix("baremetal.node.lostwax_status."),
            each["priority"],
            body["status"]["state"],
        )
        for each, body in zip(notified(), data, strict=True)
    ] == [
        ("start", "INFO", "starting"),
        ("success", "INFO", "copying"),
        *[("success", "WARN", "copying")] * 2,
        ("success", "INFO", "leaving"),
        ("end", "INFO", "done"),
    ]
    last = notified()[-1]
    assert last["publisher_id"] == f"ironic-conductor.{CONF.host}"
    assert last["payload"]["ironic_object.name"] == "LostwaxStatusPayload"
    assert last["payload"]["ironic_object.version"] == "1.0"
    assert data[-1] == {
        **dict.fromkeys(("name", "instance_uuid", "owner", "lessee")),
        "uuid": copying.node.uuid,
        "provision_state": "active",
        "previous_state": "leaving",
        "status": shown(copying),
    }
    assert (shown(copying)["percent"], shown(copying)["stale_at"]) == (100, None)
    assert datetime.fromisoformat(shown(copying)["updated_at"]).tzname() == "UTC"


def test_a_failure_is_announced_once_and_stays(notified, booting, configure, later):
    later(CONF.lostwax.contact_timeout + 1)
    booting.poll()
    booting.poll()
    assert (booting.node.provision_state, shown(booting)["state"]) == ("deploy failed", "failed")
    assert [each["priority"] for each in notified()] == ["INFO", "ERROR"]
