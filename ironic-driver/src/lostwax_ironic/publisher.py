"""Publish boot media on the conductor's web server.

The media hold a deployment's key, so their URL is as secret as the key. It is random, stored
nowhere but in the file's name and the BMC, and masked in what Ironic and sushy log.
"""

import logging
import re
import secrets
from pathlib import Path

from ironic.conf import CONF
from ironic.objects.node import Node

from lostwax_ironic.errors import BadOption, MediaFailed

_FOLDER = "lostwax"
_TOKEN_BYTES = 16
_TOKEN = re.compile(rf"(?<=-)[0-9a-f]{{{2 * _TOKEN_BYTES}}}(?=\.iso)")
_LOGGERS_THAT_SEE_URLS = (
    "ironic.drivers.modules.redfish.boot",
    "sushy.connector",
    "sushy.exceptions",
    "sushy.resources.base",
)


def check(node: Node) -> None:
    """Refuse a conductor that has no web server for media."""
    if not (_base_url(node) and CONF.deploy.http_root):
        raise BadOption(
            option="[deploy]http_url",
            problem="and [deploy]http_root must name a web server that the node's BMC can reach",
        )


def publish(node: Node, media: bytes) -> str:
    """Replace the node's published media, and return their URL."""
    withdraw(node)
    name = f"{node.uuid}-{secrets.token_hex(_TOKEN_BYTES)}.iso"
    folder = _folder()
    try:
        folder.mkdir(exist_ok=True)
        # Neither another user nor a web server with directory listings may give the names away.
        folder.chmod(0o711)
        (folder / "index.html").touch()
        (folder / name).write_bytes(media)
        (folder / name).chmod(CONF.redfish.file_permission)
    except OSError as error:
        reason = f"{error.strerror} in {folder}; check [deploy]http_root"
        raise MediaFailed(action="publish", reason=reason) from None
    return f"{_base_url(node).rstrip('/')}/{_FOLDER}/{name}"


def withdraw(node: Node) -> None:
    """Delete the node's published media, if any."""
    for path in _folder().glob(f"{node.uuid}-*.iso"):
        path.unlink(missing_ok=True)


def mask(text: str) -> str:
    """Take the secret out of any media URL in ``text``."""
    return _TOKEN.sub("***", text)


def mask_logs() -> None:
    """Keep media URLs out of the log. Safe to repeat."""
    for name in _LOGGERS_THAT_SEE_URLS:
        logging.getLogger(name).addFilter(_mask_record)


def _mask_record(record: logging.LogRecord) -> bool:
    message = record.getMessage()
    if _TOKEN.search(message):
        record.msg, record.args = mask(message), ()
    return True


def _folder() -> Path:
    return Path(CONF.deploy.http_root) / _FOLDER


def _base_url(node: Node) -> str:
    """Choose as Ironic does for its own virtual media."""
    own = node.driver_info.get("external_http_url")
    return str(own or CONF.deploy.external_http_url or CONF.deploy.http_url or "")
