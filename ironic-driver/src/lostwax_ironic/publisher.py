"""Publish boot media on the conductor's web server.

The media hold a deployment's key, so their URL is as secret as the key. Its secret part is a MAC
under that key: nobody can guess it, every conductor arrives at the same, and it need not be
stored. It is masked in all that the conductor logs.
"""

import hmac
import logging
import os
import re
import secrets
import tempfile
from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from ironic.conf import CONF
from ironic.objects.node import Node

from lostwax_ironic.errors import BadOption, MediaFailed

_FOLDER = "lostwax"
_TOKEN_BYTES = 16
_TOKEN = re.compile(rf"(?<=-[0-9a-f]{{12}}-)[0-9a-f]{{{2 * _TOKEN_BYTES}}}(?=\.(iso|ipxe|efi))")
_NAME = re.compile(r"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})-\w+\.\w+")


def check(node: Node) -> None:
    """Refuse a conductor that has no web server for media."""
    if not (_base_url(node) and CONF.deploy.http_root):
        raise BadOption(
            option="[deploy]http_url",
            problem="and [deploy]http_root must name a web server that the node's BMC can reach",
        )


def publish(
    node: Node,
    media: bytes,
    *,
    key: str | None = None,
    suffix: str = ".iso",
    base_url: str | None = None,
) -> str:
    """Replace the node's published media, and return their URL.

    Files of one ``key`` differ only in their ``suffix``, and stay side by side. One that is
    already there is left as it is, since a BMC may be reading it. Without a key the URL is random.
    """
    secret = key.encode() if key else secrets.token_bytes()
    token = hmac.digest(secret, b"lostwax boot media", "sha256")[:_TOKEN_BYTES].hex()
    path = _folder() / f"{node.uuid}-{token}{suffix}"
    try:
        for old in files_of(node):
            if old.stem != path.stem:
                old.unlink(missing_ok=True)
        if not path.exists():
            _write(node, path, media)
    except OSError as error:
        reason = f"{error.strerror} in {path.parent}; check [deploy]http_root"
        raise MediaFailed(action="publish", reason=reason) from None
    return f"{(base_url or _base_url(node)).rstrip('/')}/{_FOLDER}/{path.name}"


def withdraw(node: Node) -> None:
    """Delete the node's published media, if any."""
    for path in files_of(node):
        path.unlink(missing_ok=True)


def files_of(node: Node) -> list[Path]:
    """List the node's published media."""
    return list(_folder().glob(f"{node.uuid}-*"))


def files_by_node() -> dict[str, list[Path]]:
    """List all published media under their nodes' UUIDs."""
    found = defaultdict(list)
    for path in _folder().glob("*"):
        if name := _NAME.fullmatch(path.name):
            found[name[1]].append(path)
    return found


def mask(text: str) -> str:
    """Take the secret out of any media URL in ``text``."""
    return _TOKEN.sub("***", text)


@cache
def mask_logs() -> None:
    """Keep media URLs out of the log, whichever library mentions one. Safe to repeat."""
    make_record = logging.getLogRecordFactory()

    def make_masked_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        # A message that cannot be formatted is for its handler to report.
        with suppress(Exception):
            if _TOKEN.search(message := record.getMessage()):
                record.msg, record.args = mask(message), ()
        return record

    logging.setLogRecordFactory(make_masked_record)


def _write(node: Node, path: Path, media: bytes) -> None:
    folder = path.parent
    folder.mkdir(exist_ok=True)
    # Neither another user nor a web server with directory listings may give the names away.
    folder.chmod(0o711)
    (folder / "index.html").touch()
    # A conductor that dies here must not leave half a file under the real name.
    handle, name = tempfile.mkstemp(prefix=f"{node.uuid}-", suffix=".part", dir=folder)
    with os.fdopen(handle, "wb") as file:
        file.write(media)
    Path(name).chmod(CONF.redfish.file_permission)
    Path(name).replace(path)


def _folder() -> Path:
    return Path(CONF.deploy.http_root) / _FOLDER


def _base_url(node: Node) -> str:
    """Choose as Ironic does for its own virtual media."""
    own = node.driver_info.get("external_http_url")
    return str(own or CONF.deploy.external_http_url or CONF.deploy.http_url or "")
