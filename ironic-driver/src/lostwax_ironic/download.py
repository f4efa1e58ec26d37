"""Fetch the small files that a deployment refers to, with the conductor's TLS and auth settings."""

import io
from typing import Any
from urllib.parse import urlsplit

from ironic.common import exception, image_service

from lostwax_ironic.errors import DownloadFailed


class _TooLargeError(Exception):
    pass


class _CappedBuffer(io.BytesIO):
    def __init__(self, limit: int) -> None:
        super().__init__()
        self._limit = limit

    def write(self, data: Any, /) -> int:
        if self.tell() + len(data) > self._limit:
            raise _TooLargeError
        return super().write(data)


def is_url(text: str) -> bool:
    """Tell whether ``text`` is an http or https URL."""
    return text.lower().startswith(("http://", "https://"))


def fetch(url: str, *, what: str, limit_mib: int) -> bytes:
    """Download ``url`` into memory. ``what`` names the file in errors."""
    buffer = _CappedBuffer(limit_mib << 20)
    try:
        image_service.HttpImageService().download(url, buffer)
    except _TooLargeError:
        reason = f"it is larger than {limit_mib} MiB"
    except (exception.ImageDownloadFailed, exception.ImageRefValidationFailed) as error:
        reason = str(error.kwargs["reason"])
    else:
        return buffer.getvalue()

    # A temporary URL's query and a URL's user part are credentials.
    parts = urlsplit(url)
    raise DownloadFailed(
        what=what,
        url=f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}",
        reason=reason.replace(f"?{parts.query}", "") if parts.query else reason,
    )
