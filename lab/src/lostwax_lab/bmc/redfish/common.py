"""The shapes that all resources share, and reading a request."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import flask
from werkzeug.exceptions import BadRequest, NotFound, PreconditionFailed, PreconditionRequired

from lostwax_lab.bmc.controller import Controller
from lostwax_lab.bmc.driver import QemuDriver
from lostwax_lab.bmc.quirks import Quirk

Json = dict[str, Any]
Reply = flask.typing.ResponseReturnValue
T = TypeVar("T")

ROOT = "/redfish/v1"
SYSTEM = f"{ROOT}/Systems/<node>"
MANAGER = f"{ROOT}/Managers/<node>"
CHASSIS = f"{ROOT}/Chassis/<node>"
HEALTHY = {"State": "Enabled", "Health": "OK"}
DONE = ("", 204)

_JSON_TYPES = {str: "a string", bool: "true or false", int: "an integer", list: "an array"}


def rack() -> QemuDriver:
    driver: QemuDriver = flask.current_app.extensions["rack"]
    return driver


def path(pattern: str, node: Controller) -> str:
    return pattern.replace("<node>", node.spec.uuid)


def here(*below: str) -> str:
    return "/".join([flask.request.path.rstrip("/"), *below])


def link(target: str) -> Json:
    return {"@odata.id": target}


def links(*names: str) -> Json:
    """To resources just below the one that is asked for."""
    return {name: link(here(name)) for name in names}


def action(name: str, **allowed: Iterable[str]) -> Json:
    values = {f"{key}@Redfish.AllowableValues": list(each) for key, each in allowed.items()}
    return {f"#{name}": {"target": here("Actions", name), **values}}


def resource(schema: str, name: str, at: str | None = None, **properties: object) -> Json:
    """`schema` is a type with its version, such as `Bios.v1_1_0`."""
    at = at or here()
    return {
        **link(at),
        "@odata.type": f"#{schema}.{schema.partition('.')[0]}",
        "Id": at.rpartition("/")[2],
        "Name": name,
        **properties,
    }


def collection(kind: str, ids: Iterable[str]) -> Json:
    members = [link(here(each)) for each in ids]
    return {
        **link(here()),
        "@odata.type": f"#{kind}Collection.{kind}Collection",
        "Name": f"{kind} collection",
        "Members": members,
        "Members@odata.count": len(members),
    }


def message(text: str, severity: str) -> Json:
    kind = "Success" if severity == "OK" else "GeneralError"
    return {"MessageId": f"Base.1.0.{kind}", "Message": text, "Severity": severity}


def member(members: Mapping[str, T], wanted: str) -> T:
    if wanted not in members:
        raise NotFound(f"There is no {wanted!r} here. There is: {', '.join(members) or 'nothing'}")
    return members[wanted]


def etag(changeable: object) -> str:
    """Of what a PATCH can change."""
    return hashlib.sha256(repr(changeable).encode()).hexdigest()[:16]


def check_etag(node: Controller, changeable: object) -> None:
    expected = flask.request.if_match
    if not expected and Quirk.REQUIRE_ETAG in node.quirks:
        raise PreconditionRequired("Send the resource's ETag in If-Match")
    if expected and not expected.contains(etag(changeable)):
        raise PreconditionFailed("The resource has changed since that ETag. Read it again")


def body() -> Json:
    document = flask.request.get_json(force=True, silent=True) if flask.request.data else {}
    if not isinstance(document, dict):
        raise BadRequest("The request's body must be a JSON object")
    return document


def optional(name: str, kind: type[T], within: Json | None = None) -> T | None:
    """A property of the request's body."""
    value = (body() if within is None else within).get(name)
    if value is not None and type(value) is not kind:
        raise BadRequest(f"{name} must be {_JSON_TYPES.get(kind, 'an object')}")
    return value


def required(name: str, kind: type[T], within: Json | None = None) -> T:
    value = optional(name, kind, within)
    if value is None:
        raise BadRequest(f"The request lacks {name}")
    return value


def choice(name: str, allowed: Iterable[str]) -> str:
    if (value := required(name, str)) not in allowed:
        raise BadRequest(f"{name} must be one of: {', '.join(allowed)}")
    return value


def only(name: str, kind: type[T]) -> T:
    """The one property that a PATCH may change. Annotations may come with it."""
    if any(key != name and not key.startswith("@") for key in body()):
        raise BadRequest(f"Only {name} can be changed")
    return required(name, kind)


def login(user_property: str) -> tuple[str, str] | None:
    """What the request gives the BMC to fetch an image with."""
    user = optional(user_property, str)
    return (user, optional("Password", str) or "") if user else None
