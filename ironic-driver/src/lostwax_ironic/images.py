"""Get a node's image into the image service."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from urllib.parse import SplitResult, unquote, urlsplit

from ironic.common import exception, image_service
from ironic.common.context import RequestContext
from ironic.common.glance_service import service_utils
from ironic.drivers.modules import deploy_utils
from ironic.objects.node import Node
from requests.utils import requote_uri

from lostwax_ironic import checksum, download, formats, handover, stored
from lostwax_ironic.client import Client, Image, Terms
from lostwax_ironic.conf import CONF
from lostwax_ironic.errors import (
    BadField,
    Conflict,
    ImportFailed,
    ServiceError,
    Unsupported,
)
from lostwax_ironic.glance import GlanceImage
from lostwax_ironic.registry import RegistryImage
from lostwax_ironic.stored import StoredImage

_FIELD = "instance_info/image_source"


@dataclass(frozen=True)
class RemoteImage:
    """An http(s) source, which the service downloads by itself."""

    url: str = field(repr=False)
    expected: str | checksum.ChecksumFile
    format: str | None = None
    owner: str = handover.NO_PROJECT

    def send(self, client: Client) -> Image:
        """Start the import, unless the service has the image or is importing it."""
        parts = urlsplit(self.url)
        file_name = PurePosixPath(unquote(parts.path)).name
        digest = _resolve(self.expected, file_name)
        login = image_service.HttpImageService.gen_auth_from_conf_user_pass(self.url)
        terms = Terms(
            owner=self.owner,
            # A query may be a signature.
            private=bool(login or parts.query or "@" in parts.netloc),
            format=self.format,
            headers=handover.basic_login(login.username, login.password) if login else {},
            ca_bundle=handover.ca_bundle("webserver_verify_ca", CONF.webserver_verify_ca),
        )
        # So that the service checks a declared format, also for a file that it has.
        version = f"{digest} {self.format}" if self.format else digest
        name = handover.name_of(file_name, self.url, version, self.owner if terms.private else None)
        return handover.Handover(name, requote_uri(self.url), digest, terms).send(client)


@dataclass(frozen=True)
class LocalImage:
    """A file on the conductor, which the driver uploads."""

    path: Path
    expected: str | checksum.ChecksumFile | None
    format: str | None = None

    def send(self, client: Client) -> Image:
        """Upload the file, unless the service has the image or is importing it."""
        digest = _resolve(self.expected, self.path.name) if self.expected else None
        try:
            stat = self.path.stat()
            # Without a checksum, hashing the file would cost every deployment a full read.
            version = digest or f"{CONF.host} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
            version = f"{version} {self.format}" if self.format else version
            name = handover.name_of(self.path.name, str(self.path), version)
            return handover.find(client, name) or self._upload(client, name, digest)
        except OSError as error:
            raise ImportFailed(
                image=self.path,
                reason=f"the conductor cannot read it ({error.strerror})",
            ) from error

    def _upload(self, client: Client, name: str, digest: str | None) -> Image:
        with self.path.open("rb") as data:
            try:
                return client.upload_image(
                    name, data, digest, CONF.lostwax.import_timeout, self.format
                )
            except Conflict:
                # Another node's deployment began to upload the same file a moment ago.
                if other := client.image(name):
                    return other
                raise


def source_of(
    node: Node, context: RequestContext | None = None
) -> RemoteImage | LocalImage | GlanceImage | RegistryImage | StoredImage:
    """Check the node's image fields, without using the network. Glance is asked as ``context``."""
    source = node.instance_info.get("image_source")
    if not source or not isinstance(source, str):
        raise BadField(field=_FIELD, problem="must be set to the image's URL or Glance UUID")

    if stored.is_wanted(node):
        return StoredImage.of(node)

    if download.is_url(source):
        return _remote(node, source)

    if service_utils.is_glance_image(source):
        try:
            image_id = service_utils.parse_image_id(source)
        except exception.InvalidImageRef as error:
            raise BadField(field=_FIELD, problem="must end in a Glance image's UUID") from error
        from_swift = deploy_utils.get_image_download_source(node) == "swift"
        return GlanceImage(image_id, handover.owner_of(node), from_swift, context)

    if image_service.is_container_registry_url(source):
        if "@" in _split(source).netloc:
            problem = "must hold no login: put that in instance_info/image_pull_secret"
            raise BadField(field=_FIELD, problem=problem)
        login = image_service.get_image_service_auth_override(node)
        return RegistryImage(source, handover.owner_of(node), login)

    if source.lower().startswith("file://"):
        try:
            path = image_service.FileImageService().validate_href(source)
        except exception.ImageRefValidationFailed as error:
            raise BadField(
                field=_FIELD,
                problem=f"must name a file under [conductor]file_url_allowed_paths. {error}",
            ) from error
        unchecked = CONF.conductor.disable_file_checksum
        expected = None if unchecked else checksum.parse(node.instance_info)
        return LocalImage(Path(path), expected, formats.declared(node))

    scheme, is_url, _ = source.partition("://")
    raise Unsupported(
        what=f"{scheme}:// images" if is_url else f"the image source {source!r}",
        cure=f"set {_FIELD} to a Glance UUID, or an http://, https://, oci://, file:// or "
        "lostwax:// URL",
    )


def check_stored(node: Node, client: Client) -> None:
    """Refuse a wrong ``lostwax://`` name early: a rebuild ends the instance before its steps."""
    if stored.is_wanted(node):
        # The step looks again, and waits out an outage.
        with suppress(ServiceError):
            StoredImage.of(node).send(client)


def deployer(node: Node, image: Image | None) -> str:
    """Return the project in whose name the image is deployed."""
    if stored.is_wanted(node):
        image = StoredImage.of(node).admit(image)
        if image.private and image.owner:
            return image.owner
    return handover.owner_of(node)


def check_access(node: Node, context: RequestContext) -> None:
    """Raise if Glance keeps the node's image from whoever asks."""
    source = node.instance_info.get("image_source")
    if isinstance(source, str) and service_utils.is_glance_image(source):
        image_service.GlanceImageService(context=context).show(source)


def is_ready(image: Image) -> bool:
    """Tell whether the import is over, and raise if it went wrong."""
    if image.state == "failed":
        raise ImportFailed(image=image.name, reason=image.error)
    return image.state == "ready"


def _remote(node: Node, source: str) -> RemoteImage:
    _split(source)
    expected = checksum.parse(node.instance_info)
    if expected is None:
        raise BadField(
            field="instance_info/image_checksum",
            problem="(or image_os_hash_algo and image_os_hash_value) must be set for an "
            "http(s) image",
        )
    return RemoteImage(source, expected, formats.declared(node), handover.owner_of(node))


def _split(source: str) -> SplitResult:
    try:
        return urlsplit(source)
    except ValueError:
        # The parser's message may quote a password.
        raise BadField(field=_FIELD, problem="must be a well-formed URL") from None


def _resolve(expected: str | checksum.ChecksumFile, file_name: str) -> str:
    return expected if isinstance(expected, str) else expected.digest_of(file_name)
