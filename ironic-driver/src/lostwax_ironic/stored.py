"""Deploy an image that the image service already has: ``lostwax://NAME``."""

from dataclasses import dataclass
from typing import NoReturn, Self

from ironic.common import exception, image_service, lessee_sources
from ironic.conf import CONF
from ironic.objects.node import Node

from lostwax_ironic import names
from lostwax_ironic.client import Client, Image
from lostwax_ironic.errors import BadField

_SCHEME = "lostwax"
_PREFIX = f"{_SCHEME}://"
_FIELD = "instance_info/image_source"


def is_wanted(node: Node) -> bool:
    """Tell whether the node names such an image, which no other deploy interface can read."""
    return str(node.instance_info.get("image_source")).lower().startswith(_PREFIX)


@dataclass(frozen=True)
class StoredImage:
    """``holders`` are the projects whose private images the node may have."""

    name: str
    holders: frozenset[str]

    @classmethod
    def of(cls, node: Node) -> Self:
        """Read the source of a node for which ``is_wanted`` holds."""
        name = node.instance_info["image_source"][len(_PREFIX) :]
        if not names.PATTERN.fullmatch(name):
            problem = f"must be {_PREFIX} and a name that `lostwax-images list` shows"
            raise BadField(field=_FIELD, problem=problem)
        return cls(name, frozenset(filter(None, (node.owner, _appointed_lessee(node)))))

    def send(self, client: Client) -> Image:
        """Look the image up. One that somebody is importing is waited for like any other."""
        return self.admit(client.image(self.name))

    def admit(self, image: Image | None) -> Image:
        """Refuse another project's private image in the same words as a missing one."""
        if image is None or (image.private and image.owner not in self.holders):
            raise BadField(
                field=_FIELD,
                problem=f"names {self.name}, but the image service has no such image for this "
                "node: import it, or if it is private, set the node's lessee or owner to its owner",
            )
        return image


def _appointed_lessee(node: Node) -> str | None:
    """Leave out a lessee that Ironic has copied from ``instance_info``, which tenants write."""
    is_copied = (
        node.driver_internal_info.get("automatic_lessee")
        and CONF.conductor.automatic_lessee_source != lessee_sources.REQUEST
    )
    return None if is_copied else node.lessee


class _NoDownload(image_service.BaseImageService):
    def validate_href(self, image_href: str, *_args: object, **_kwargs: object) -> NoReturn:
        reason = "only the deploy interface lostwax reads the image service"
        raise exception.ImageRefValidationFailed(image_href=image_href, reason=reason)

    download = show = validate_href


def register() -> None:
    """Make the scheme known to Ironic, which then takes such an image for a whole disk."""
    image_service.protocol_mapping[_SCHEME] = _NoDownload
