"""One node and its ``properties/lostwax_status``, checked: a node's owner may write anything."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self

from lostwax_client.checked import figure, printable, text
from lostwax_client.fence import Fence
from lostwax_client.transfer import Transfer

_VERSION = 1
UNREADABLE = "unreadable"
"""The state of a node whose status is malformed, or of a later version."""

FIELDS = (
    *("uuid", "name", "instance_uuid", "driver", "properties", "last_error"),
    *("provision_state", "power_state", "target_power_state", "owner", "lessee"),
)
"""What to ask Ironic for. It needs the last two to tell who may see ``last_error``."""


@dataclass(frozen=True)
class Setting:
    """A setting that holds, and where it is from."""

    value: bool | int | str | None
    source: str
    fixed: bool


@dataclass(frozen=True)
class Report:
    """A node's status. ``state`` is ``None`` if nothing is streamed to it."""

    uuid: str
    name: str
    provision_state: str
    instance_uuid: str | None = None
    is_off: bool = False
    last_error: str | None = None
    state: str | None = None
    percent: float | None = None
    done_bytes: int | None = None
    total_bytes: int | None = None
    bytes_per_second: int | None = None
    eta_seconds: int | None = None
    stall: str | None = None
    hypervisor: str | None = None
    policy: str | None = None
    settings: dict[str, Setting] = field(default_factory=dict)
    updated_at: str | None = None
    stale: bool = False
    transfer: Transfer | None = None
    fence: Fence | None = None

    @classmethod
    def from_json(cls, node: Any, now: datetime) -> Self:
        """Read a node of Ironic's API. ``now`` is the time by the server's clock."""
        body = node["properties"].get("lostwax_status")
        try:
            status = {} if body is None else _status(body, now)
        except (AttributeError, LookupError, TypeError, ValueError):
            status = {"state": UNREADABLE}
        error = node["last_error"]
        return cls(
            uuid=printable(node["uuid"]),
            name=printable(node["name"] or node["uuid"]),
            provision_state=printable(node["provision_state"]),
            instance_uuid=text(node["instance_uuid"]),
            is_off=node["power_state"] == "power off" and not node["target_power_state"],
            last_error=None if str(error).startswith("** Value Redacted") else text(error),
            transfer=Transfer.of(node),
            **status,
        )


def _status(body: Any, now: datetime) -> dict[str, Any]:
    if body["version"] != _VERSION:
        raise ValueError(body["version"])
    figures = ("percent", "done_bytes", "total_bytes", "bytes_per_second", "eta_seconds")
    words = ("state", "stall", "hypervisor", "policy", "updated_at")
    return {
        **{name: figure(body[name]) for name in figures},
        **{name: text(body[name]) for name in words},
        "settings": {printable(name): _setting(each) for name, each in body["settings"].items()},
        "fence": Fence.of(body),
        "stale": body["stale_at"] is not None and datetime.fromisoformat(body["stale_at"]) < now,
    }


def _setting(body: Any) -> Setting:
    value = body["value"]
    return Setting(
        value if isinstance(value, int) else text(value),
        printable(body["source"]),
        bool(body["fixed"]),
    )
