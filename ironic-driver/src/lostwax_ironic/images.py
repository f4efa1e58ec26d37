"""Get a node's image into the image service."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from ironic.common import exception, image_service
from ironic.common.glance_service import service_utils
from ironic.objects.node import Node
from requests.utils import requote_uri

from lostwax_ironic import checksum, download
from lostwax_ironic.client import Client, Image
from lostwax_ironic.conf import CONF
from lostwax_ironic.errors import (
    BadField,
    Conflict,
    ImportFailed,
    Unsupported,
)

_FIELD = "instance_info/image_source"


@dataclass(frozen=True)
class RemoteImage:
    """An http(s) source, which the service downloads by itself."""

    url: str
    expected: str | checksum.ChecksumFile

    def send(self, client: Client) -> Image:
        """Start the import, unless the service has the image or is importing it."""
        file_name = _file_name(self.url)
        digest = _resolve(self.expected, file_name)
        # Stock Ironic takes a URL with spaces, and the service takes only a quoted one.
        url = requote_uri(self.url)
        return client.import_image(_name(file_name, self.url, digest), url, digest)


@dataclass(frozen=True)
class LocalImage:
    """A file on the conductor, which the driver uploads."""

    path: Path
    expected: str | checksum.ChecksumFile | None

    def send(self, client: Client) -> Image:
        """Upload the file, unless the service has the image or is importing it."""
        digest = _resolve(self.expected, self.path.name) if self.expected else None
        try:
            stat = self.path.stat()
            # Without a checksum, hashing the file would cost every deployment a full read.
            version = digest or f"{CONF.host} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
            name = _name(self.path.name, str(self.path), version)
            return _find(client, name) or self._upload(client, name, digest)
        except OSError as error:
            raise ImportFailed(
                image=self.path,
                reason=f"the conductor cannot read it ({error.strerror})",
            ) from error

    def _upload(self, client: Client, name: str, digest: str | None) -> Image:
        with self.path.open("rb") as data:
            try:
                return client.upload_image(name, data, digest, CONF.lostwax.import_timeout)
            except Conflict:
                # Another node's deployment began to upload the same file a moment ago.
                if other := client.image(name):
                    return other
                raise


def source_of(node: Node) -> RemoteImage | LocalImage:
    """Check the node's image fields, without using the network."""
    source = node.instance_info.get("image_source")
    if not source or not isinstance(source, str):
        raise BadField(field=_FIELD, problem="must be set to the image's http(s) or file URL")

    if download.is_url(source):
        try:
            urlsplit(source)
        except ValueError as error:
            raise BadField(field=_FIELD, problem="must be a well-formed URL") from error
        expected = checksum.parse(node.instance_info)
        if expected is None:
            raise BadField(
                field="instance_info/image_checksum",
                problem="(or image_os_hash_algo and image_os_hash_value) must be set for an "
                "http(s) image",
            )
        return RemoteImage(source, expected)

    if source.lower().startswith("file://"):
        try:
            path = image_service.FileImageService().validate_href(source)
        except exception.ImageRefValidationFailed as error:
            raise BadField(
                field=_FIELD,
                problem=f"must name a file under [conductor]file_url_allowed_paths. {error}",
            ) from error
        return LocalImage(Path(path), checksum.parse(node.instance_info))

    scheme, is_url, _ = source.partition("://")
    if service_utils.is_glance_image(source):
        what = "Glance images"
    else:
        what = f"{scheme}:// images" if is_url else f"the image source {source!r}"
    raise Unsupported(what=what, cure=f"set {_FIELD} to an http://, https:// or file:// URL")


def is_ready(image: Image) -> bool:
    """Tell whether the import is over, and raise if it went wrong."""
    if image.state == "failed":
        raise ImportFailed(image=image.name, reason=image.error)
    return image.state == "ready"


def _find(client: Client, name: str) -> Image | None:
    image = client.image(name)
    return image if image and image.state != "failed" else None


def _resolve(expected: str | checksum.ChecksumFile, file_name: str) -> str:
    return expected if isinstance(expected, str) else expected.digest_of(file_name)


def _file_name(url: str) -> str:
    return PurePosixPath(unquote(urlsplit(url).path)).name


def _name(file_name: str, source: str, version: str) -> str:
    """Name an image so that a person knows it, and new content at an old source is a new image."""
    label = re.sub(r"[^A-Za-z0-9._-]+", "-", file_name).strip("._-")[:64] or "image"
    identity = hashlib.sha256(f"{source}\n{version}".encode(errors="replace")).hexdigest()
    return f"{label}-{identity[:32]}"
