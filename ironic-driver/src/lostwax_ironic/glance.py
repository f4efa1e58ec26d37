"""Hand a Glance image to the image service, as a URL of Glance or of Swift."""

from dataclasses import dataclass, replace
from typing import Any

from ironic.common import image_service
from ironic.common.context import RequestContext
from ironic.conf import CONF

from lostwax_ironic import checksum, formats, handover
from lostwax_ironic.client import Client, Image, Terms


@dataclass(frozen=True)
class GlanceImage:
    """An image that the service downloads with the rights of whoever asked for the deployment."""

    id: str
    owner: str
    from_swift: bool
    context: RequestContext | None

    def send(self, client: Client) -> Image:
        """Start the import, unless the service has the image or is importing it."""
        glance = image_service.GlanceImageService(context=self.context)
        # Also when the service has the image: Glance decides, each time, who may use it.
        info = glance.show(self.id)
        formats.check(info.get("disk_format"))
        digest = checksum.of_glance_image(info)
        terms = Terms(
            owner=self.owner,
            private=info.get("visibility") != "public",
            format=info.get("disk_format"),
        )
        name = handover.name_of(
            info.get("name") or self.id,
            f"glance://{self.id}",
            digest or "",
            self.owner if terms.private else None,
        )
        if image := handover.find(client, name):
            return image
        url, terms = (_at_swift if self.from_swift else _at_glance)(glance, info, terms)
        return handover.Handover(name, url, digest, terms).send(client)


def _at_swift(glance: Any, info: dict[str, Any], terms: Terms) -> tuple[str, Terms]:
    bundle = handover.ca_bundle("[swift]cafile", CONF.swift.cafile)
    return glance.swift_temp_url(info), replace(terms, ca_bundle=bundle)


def _at_glance(glance: Any, info: dict[str, Any], terms: Terms) -> tuple[str, Terms]:
    root = glance.endpoint.rstrip("/").removesuffix("/v2")
    # X-Auth-Token, and beside a user's token the X-Service-Token that outlasts its expiry.
    headers = dict(glance.client.session.get_auth_headers() or {})
    bundle = handover.ca_bundle("[glance]cafile", CONF.glance.cafile)
    return f"{root}/v2/images/{info['id']}/file", replace(terms, headers=headers, ca_bundle=bundle)
