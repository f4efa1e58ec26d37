"""Fetching what a client names by its URL."""

from contextlib import ExitStack
from typing import IO

import requests

from lostwax_lab.errors import LabError

PROTOCOLS = ["HTTP", "HTTPS"]

_TIMEOUT = 30
_PIECE = 1 << 20


def fetch(
    url: str, file: IO[bytes], limit: int, login: tuple[str, str] | None, verify: bool = True
) -> None:
    """The URL may hold a secret, so no error repeats it."""
    if url.partition("://")[0].upper() not in PROTOCOLS:
        raise LabError("The image's URL must begin with http:// or https://")
    too_large = LabError(f"The image is larger than the {limit} bytes that there is room for.")
    try:
        with ExitStack() as stack:
            session = stack.enter_context(requests.Session())
            session.trust_env = False
            answer = stack.enter_context(
                session.get(url, stream=True, auth=login, verify=verify, timeout=_TIMEOUT)
            )
            if not answer.ok:
                raise LabError(f"The image's server answered {answer.status_code} {answer.reason}.")
            if int(answer.headers.get("Content-Length", 0)) > limit:
                raise too_large
            for piece in answer.iter_content(_PIECE):
                file.write(piece)
                if file.tell() > limit:
                    raise too_large
    except (requests.RequestException, ValueError) as error:
        raise LabError(f"The image could not be fetched ({type(error).__name__}).") from None
