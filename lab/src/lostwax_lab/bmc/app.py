"""The Redfish service: its resources, and what holds for every request."""

import flask
from werkzeug.exceptions import BadRequest, HTTPException

from lostwax_lab.bmc.driver import QemuDriver
from lostwax_lab.bmc.redfish import (
    bios,
    common,
    inventory,
    media,
    nics,
    root,
    secure_boot,
    sessions,
    storage,
    systems,
    tasks,
    updates,
)
from lostwax_lab.errors import LabError
from lostwax_lab.paths import StateDir

_MAX_REQUEST_BYTES = 1 << 16
_RESOURCES = (
    *(root, sessions, systems, inventory, nics, media),
    *(secure_boot, bios, storage, updates, tasks),
)


def _refuse(error: HTTPException) -> flask.Response:
    message = common.message(error.description or error.name, "Critical")
    body = {"code": message["MessageId"], "message": message["Message"]}
    response = flask.jsonify(error=body | {"@Message.ExtendedInfo": [message]})
    response.status_code = error.code or response.status_code
    response.headers.extend(pair for pair in error.get_headers() if pair[0] != "Content-Type")
    return response


def _find_node(_: str | None, arguments: dict[str, object] | None) -> None:
    """A view with `<node>` in its path gets that node's controller, if the client may have it."""
    if arguments and "node" in arguments:
        arguments["node"] = sessions.admitted(common.rack().controller(str(arguments["node"])))


def create(state: StateDir) -> flask.Flask:
    app = flask.Flask(__name__, static_folder=None)
    app.url_map.strict_slashes = False
    app.config["MAX_CONTENT_LENGTH"] = _MAX_REQUEST_BYTES
    app.extensions.update(rack=QemuDriver(state), sessions={})
    app.url_value_preprocessor(_find_node)
    app.register_error_handler(HTTPException, _refuse)
    app.register_error_handler(LabError, lambda error: _refuse(BadRequest(str(error))))
    for module in _RESOURCES:
        app.register_blueprint(module.routes)
    return app
