"""Where an image that has passed goes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, Protocol

import requests
import rich.console
import rich.progress

from lostwax_lab import wait
from lostwax_lab.clients.http import Json
from lostwax_lab.errors import ApiError, LabError
from lostwax_lab.image import Image
from lostwax_lab.imagecheck.disk import format_of

GLANCE_PROPERTIES = {
    "hw_firmware_type": "uefi",
    "hw_machine_type": "q35",
    "img_config_drive": "mandatory",
    "img_type": "whole-disk",
}

_CONNECT_TIMEOUT = 30
_IMPORT_TIMEOUT = 3600


class Destination(Protocol):
    @property
    def label(self) -> str: ...

    def check(self, name: str, is_new: bool) -> None:
        """Fail now for what would otherwise fail after the build and the boots."""

    def publish(self, name: str, image: Image, profile: Json | None) -> str:
        """Returns what to tell the user."""


@dataclass(frozen=True)
class ImageService:
    url: str
    token: str = field(repr=False)
    label = "image-service"

    def _request(self, method: str, path: str, **options: Any) -> requests.Response:
        try:
            answer = requests.request(
                method,
                f"{self.url.rstrip('/').removesuffix('/v1')}/v1/images/{path}",
                headers={"Authorization": f"Bearer {self.token}"} if self.token else {},
                timeout=(_CONNECT_TIMEOUT, _IMPORT_TIMEOUT),
                **options,
            )
        except requests.RequestException as error:
            raise LabError(f"Cannot reach the image service at {self.url}: {error}") from None
        if not answer.ok:
            raise ApiError(f"The image service refused: {answer.text[:1000]}", answer.status_code)
        return answer

    def check(self, name: str, is_new: bool) -> None:
        try:
            state = self._request("GET", name).json()["state"]
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return
            raise
        if is_new and state != "failed":
            raise LabError(f"The image service has an image {name} already. Give another --name.")

    def publish(self, name: str, image: Image, profile: Json | None) -> str:
        console = rich.console.Console(stderr=True)
        with rich.progress.open(image.path, "rb", description="Uploading", console=console) as file:
            self._request("PUT", name, params={"checksum": image.sha256}, data=file)

        def settled() -> Json | None:
            record: Json = self._request("GET", name).json()
            return None if record["state"] == "importing" else record

        if error := wait.until(settled, "the import", _IMPORT_TIMEOUT, 1)["error"]:
            raise LabError(f"The import failed: {error}")
        if profile:
            self._request("PUT", f"{name}/profile", json=profile)
        return f"The image service has it as lostwax://{name}."


@dataclass(frozen=True)
class Glance:
    """It logs in as the `openstack` command does."""

    visibility: str | None = None
    label = "glance"

    @contextmanager
    def _api(self) -> Iterator[Any]:
        # They take a second to load, which no other command should pay.
        import keystoneauth1.exceptions
        import openstack

        try:
            with openstack.connect() as cloud:
                yield cloud.image
        except (
            openstack.exceptions.SDKException,
            keystoneauth1.exceptions.ClientException,
        ) as error:
            raise LabError(f"Glance: {error} (It is found by OS_CLOUD or OS_AUTH_URL.)") from None

    def check(self, name: str, is_new: bool) -> None:
        with self._api() as glance:
            if next(glance.images(name=name), None) and is_new:
                raise LabError(f"Glance has an image {name} already. Give another --name.")

    def publish(self, name: str, image: Image, profile: Json | None) -> str:
        """The driver's import from Glance inherits the profile of the image service's copy."""
        disk_format = format_of(image.path).replace("vpc", "vhd")
        visibility = {"visibility": self.visibility} if self.visibility else {}
        with self._api() as glance:
            made = glance.create_image(
                name,
                filename=str(image.path),
                disk_format=disk_format,
                container_format="bare",
                min_disk=-(-image.virtual_bytes // (1 << 30)),
                meta=GLANCE_PROPERTIES | {"os_admin_user": image.user},
                validate_checksum=True,
                **visibility,
            )
            return f"Glance has it as {made.id}."
