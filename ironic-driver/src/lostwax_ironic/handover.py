"""Tell the image service what to download, for whom, and under which name."""

import base64
import hashlib
import hmac
import json
import re
from dataclasses import dataclass, field
from pathlib import Path

from ironic.objects.node import Node

from lostwax_ironic import conf
from lostwax_ironic.client import Client, Image, Terms
from lostwax_ironic.errors import BadOption, Conflict

NO_PROJECT = "ironic"


def owner_of(node: Node) -> str:
    """Return the project of the node's instance. Standalone nodes have none, and share a name."""
    return str(node.instance_info.get("project_id") or node.lessee or node.owner or NO_PROJECT)


def name_of(label: str, source: str, version: str, private_to: str | None = None) -> str:
    """Name an image so that a person knows it, and new content at an old source is a new image.

    Each project has its own name for a private image. That name is keyed, since a password in
    ``source`` could otherwise be guessed from it.
    """
    label = re.sub(r"[^A-Za-z0-9._-]+", "-", label).strip("._-")[:64] or "image"
    if private_to is None:
        identity = hashlib.sha256(f"{source}\n{version}".encode(errors="replace"))
        return f"{label}-{identity.hexdigest()[:32]}"
    message = json.dumps([source, version, private_to]).encode()
    keyed = hmac.new(conf.endpoint().token.encode(), message, hashlib.sha256)
    return f"{label}-{keyed.hexdigest()[:32]}"


def find(client: Client, name: str) -> Image | None:
    """Return the image if the service has it or is importing it."""
    image = client.image(name)
    return image if image and image.state != "failed" else None


def basic_login(user: str, password: str) -> dict[str, str]:
    """Return the header of HTTP's Basic scheme."""
    return {"Authorization": "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()}


def ca_bundle(option: str, value: object) -> str | None:
    """Return the certificates in the file that one of Ironic's options names, if it names one."""
    if not isinstance(value, str) or not Path(value).is_file():
        return None
    try:
        return Path(value).read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise BadOption(option=option, problem=f"cannot be read ({error.strerror})") from error


@dataclass(frozen=True)
class Handover:
    """A download that the service is to make."""

    name: str
    url: str = field(repr=False)
    checksum: str | None
    terms: Terms

    def send(self, client: Client) -> Image:
        """Start the import, unless the service has the image or is importing it."""
        try:
            return client.import_image(self.name, self.url, self.checksum, self.terms)
        except Conflict:
            # With no checksum, the service takes each signed URL for another file. The name
            # says that it is not, and the service checks the owner again for the deployment.
            if self.checksum is None and (other := find(client, self.name)):
                return other
            raise
