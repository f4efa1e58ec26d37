"""Hand a disk image in an OCI registry to the image service."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import urlsplit

import requests
from ironic.common import image_service
from ironic.conf import CONF

from lostwax_ironic import handover
from lostwax_ironic.client import Client, Image, Terms
from lostwax_ironic.errors import ImportFailed, Unsupported


@dataclass(frozen=True)
class RegistryImage:
    """An ``oci://`` source. ``login`` has a ``username`` and a ``password``."""

    reference: str
    owner: str
    login: Mapping[str, str] | None = field(repr=False)

    def send(self, client: Client) -> Image:
        """Start the import, unless the service has the image or is importing it."""
        found = self._look_up()
        terms = Terms(
            owner=self.owner,
            private=bool(self.login or CONF.oci.authentication_config),
            headers=self._headers(found),
            ca_bundle=handover.ca_bundle(
                "[oci]verify_ca", CONF.oci.verify_ca or CONF.webserver_verify_ca
            ),
            # Ironic falls back to that only where the operator permits it.
            plain_http=found["image_url"].startswith("http://"),
        )
        # The manifest's digest pins the content. Some registries state none, and the layer's does.
        pinned = found.get("oci_image_manifest_url")
        url = pinned or self.reference
        digest = None if pinned else found["image_checksum"]
        name = handover.name_of(
            PurePosixPath(urlsplit(self.reference).path.partition("@")[0]).name,
            url,
            found["image_checksum"],
            self.owner if terms.private else None,
        )
        return handover.Handover(name, url, digest, terms).send(client)

    def _look_up(self) -> dict[str, Any]:
        """Ask at each deployment: a tag moves, and the registry decides who may use the image."""
        registry = image_service.OciImageService()
        try:
            registry.set_image_auth(self.reference, self.login)
            # "local" prefers qcow2, which is the smaller download.
            found = registry.identify_specific_image(self.reference, "local", "x86_64")
        except requests.RequestException as error:
            raise ImportFailed(image=self.reference, reason=error) from error
        if not found:
            reason = "it holds no disk image for x86_64; push the disk's file with `oras push`"
            raise ImportFailed(image=self.reference, reason=reason)
        if found.get("image_disk_format") == "bootc":
            cure = "push a disk's file with `oras push`, or use the deploy interface bootc"
            raise Unsupported(what="container images", cure=cure)
        return dict(found)

    def _headers(self, found: Mapping[str, Any]) -> dict[str, str]:
        # With a login the service can renew its token, which lasts only minutes.
        if self.login:
            return handover.basic_login(self.login["username"], self.login["password"])
        token = found.get("image_request_authorization_secret")
        return {"Authorization": token} if token else {}
