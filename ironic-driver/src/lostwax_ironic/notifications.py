"""The versioned notification ``baremetal.node.lostwax_status``."""

from typing import Any, ClassVar

from ironic.common.context import RequestContext
from ironic.objects import base, fields, notification
from ironic.objects.node import Node

from lostwax_ironic.conf import CONF
from lostwax_ironic.status import State, Status

_Level = fields.NotificationLevel
_Phase = fields.NotificationStatus


@base.IronicObjectRegistry.register
class LostwaxStatusPayload(notification.NotificationPayloadBase):
    """A node's status, and whose the node is."""

    # Version 1.0: Initial version
    VERSION = "1.0"

    SCHEMA: ClassVar[dict[str, tuple[str, str]]] = {
        name: ("node", name)
        for name in ("uuid", "name", "instance_uuid", "owner", "lessee", "provision_state")
    }

    fields: ClassVar[dict[str, Any]] = {
        "uuid": fields.UUIDField(),
        "name": fields.StringField(nullable=True),
        "instance_uuid": fields.UUIDField(nullable=True),
        "owner": fields.StringField(nullable=True),
        "lessee": fields.StringField(nullable=True),
        "provision_state": fields.StringField(nullable=True),
        "previous_state": fields.StringField(nullable=True),
        "status": fields.FlexibleDictField(),
    }


@base.IronicObjectRegistry.register
class LostwaxStatusNotification(notification.NotificationBase):
    """Sent when a node's status has changed."""

    # Version 1.0: Initial version
    VERSION = "1.0"

    fields: ClassVar[dict[str, Any]] = {"payload": fields.ObjectField("LostwaxStatusPayload")}


def emit(context: RequestContext, node: Node, earlier: Status | None, latest: Status) -> None:
    """Announce a status, if ``[DEFAULT]notification_level`` lets it through."""
    phase, level = _kind(earlier, latest)
    payload = LostwaxStatusPayload(
        previous_state=earlier and earlier.state.value, status=latest.to_json()
    )
    payload.populate_schema(node=node)
    LostwaxStatusNotification(
        publisher=notification.NotificationPublisher(service="ironic-conductor", host=CONF.host),
        event_type=notification.EventType(object="node", action="lostwax_status", status=phase),
        level=level,
        payload=payload,
    ).emit(context)


def _kind(earlier: Status | None, latest: Status) -> tuple[str, str]:
    """Return the last word of the event type, and the level."""
    if earlier is None or earlier.state is not latest.state:
        if latest.state is State.FAILED:
            return _Phase.ERROR, _Level.ERROR
        if latest.state in (State.DONE, State.RESIDENT):
            return _Phase.END, _Level.INFO
    if earlier is None:
        return _Phase.START, _Level.INFO
    return _Phase.SUCCESS, _Level.WARNING if latest.stall else _Level.INFO
