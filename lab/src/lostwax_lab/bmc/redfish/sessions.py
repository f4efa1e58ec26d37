"""Logins. A node that was racked with one answers only to it, by Basic or by a session."""

import secrets
from dataclasses import dataclass, field

import flask
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Unauthorized

from lostwax_lab.bmc.controller import Controller
from lostwax_lab.bmc.redfish import common
from lostwax_lab.bmc.redfish.common import ROOT, Json, Reply

routes = flask.Blueprint("sessions", __name__)

SESSIONS = f"{ROOT}/SessionService/Sessions"
_TOKEN = "X-Auth-Token"


@dataclass(frozen=True)
class Session:
    login: tuple[str, str]
    token: str = field(default_factory=secrets.token_hex)

    def as_redfish(self, at: str) -> Json:
        return common.resource("Session.v1_3_0", "Session", at, UserName=self.login[0])


def _sessions() -> dict[str, Session]:
    sessions: dict[str, Session] = flask.current_app.extensions["sessions"]
    return sessions


def _refusal() -> Unauthorized:
    challenge = WWWAuthenticate("basic", {"realm": "BMC"})
    return Unauthorized("The user name, password or session is wrong", www_authenticate=challenge)


def presented() -> tuple[str, str] | None:
    """The login that the request comes with."""
    if token := flask.request.headers.get(_TOKEN):
        return next((each.login for each in [*_sessions().values()] if each.token == token), None)
    basic = flask.request.authorization
    return (basic.username or "", basic.password or "") if basic else None


def admitted(node: Controller) -> Controller:
    if node.spec.bmc_login not in (None, presented()):
        raise _refusal()
    return node


def _own_sessions() -> dict[str, Session]:
    if not (login := presented()):
        raise _refusal()
    return {name: each for name, each in [*_sessions().items()] if each.login == login}


@routes.get(f"{ROOT}/SessionService")
def service() -> Json:
    return common.resource(
        "SessionService.v1_1_0", "Sessions", ServiceEnabled=True, **common.links("Sessions")
    )


@routes.get(SESSIONS)
def listing() -> Json:
    return common.collection("Session", _own_sessions())


@routes.post(SESSIONS)
def log_in() -> Reply:
    login = common.login("UserName")
    if not login or all(node.spec.bmc_login != login for node in common.rack().controllers()):
        raise _refusal()
    name, session = secrets.token_hex(8), Session(login)
    _sessions()[name] = session
    at = common.here(name)
    return session.as_redfish(at), 201, {_TOKEN: session.token, "Location": at}


@routes.route(f"{SESSIONS}/<name>", methods=["GET", "DELETE"])
def one(name: str) -> Reply:
    session = common.member(_own_sessions(), name)
    if flask.request.method != "DELETE":
        return session.as_redfish(common.here())
    _sessions().pop(name, None)
    return common.DONE
