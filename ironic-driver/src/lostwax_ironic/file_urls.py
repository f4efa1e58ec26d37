"""Let Ironic 39 take a ``file://`` image that has no ``image_type``.

Before it calls any driver, it asks whether the source is a folder, and reads ``url`` from what
``validate_href`` returns. For a file that is a plain path, and the request ends in HTTP 500.
"""

from ironic.common import image_service


class _Path(str):
    __slots__ = ()

    @property
    def url(self) -> str:
        return str(self)


class _FileImageService(image_service.FileImageService):
    def validate_href(self, image_href: str) -> str:
        return _Path(super().validate_href(image_href))


def mend() -> None:
    """Put a service that returns such a path in Ironic's table, unless another has its place."""
    if image_service.protocol_mapping["file"] is image_service.FileImageService:
        image_service.protocol_mapping["file"] = _FileImageService
