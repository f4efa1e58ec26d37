"""What the image commands ask of the image service's API."""

import re
from collections.abc import Iterable, Mapping
from http import HTTPStatus
from pathlib import Path
from typing import Any

import requests
from osc_lib.exceptions import CommandError

from lostwax_client.checked import printable

Image = Mapping[str, Any]
"""As the service's ``/openapi.json`` describes it."""

_CONNECT_SECONDS = 10
_READ_SECONDS = 60
# The service answers an upload only when it has decoded and stored the whole disk.
_STORE_SECONDS = 6 * 3600
_CHECK = "check --images-url or LOSTWAX_IMAGES_URL"


def token_in(path: str) -> str:
    """Return the first of a token file's lines."""
    try:
        lines = Path(path).expanduser().read_text("utf-8-sig").strip().splitlines()
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", "it is not text")
        raise CommandError(f"Cannot read the image service's token in {path}: {reason}.") from None
    if not lines:
        raise CommandError(f"{path} is empty, but must hold the image service's token.")
    return lines[0].strip()


class ImageService:
    """The calls. Each raises a ``CommandError`` when it fails."""

    def __init__(self, url: str, token: str | None, verify: bool | str) -> None:
        if not re.match(r"https?://[^/]", url, re.IGNORECASE):
            raise CommandError(
                "Set --images-url or LOSTWAX_IMAGES_URL to the image service's API, "
                "such as https://192.0.2.1:7471."
            )
        # An error about a bad header would quote it.
        if token and not re.fullmatch(r"[!-~]+", token):
            raise CommandError("The image service's token must be one word, in ASCII.")
        self._url = url.rstrip("/").removesuffix("/v1")
        self._token = token
        self._verify = verify

    def images(self, owner: str | None, state: str | None) -> tuple[list[Image], list[str]]:
        """Return those that fit, by name, and the problem of each record that is left out."""
        answer = self._ask("list the images", "GET", "", params={"owner": owner, "state": state})
        body = self._body(answer, "images")
        return body["images"], [printable(each["problem"]) for each in body.get("damaged", ())]

    def image(self, name: str) -> Image:
        """Return one, in any state."""
        return self._body(self._ask(f"show {name}", "GET", f"/{name}"), "state")

    def fetch(self, name: str, url: str, terms: Mapping[str, Any]) -> Image:
        """Have the service download an image, without waiting for it."""
        body = {"name": name, "source": url, **terms}
        return self._body(self._ask(f"import {name}", "POST", "", json=body), "state")

    def upload(self, name: str, data: Iterable[bytes], terms: Mapping[str, Any]) -> Image:
        """Send an image. It is still ``importing`` if another's import of that file is running."""
        # The upload's answer is read only when all is sent, which is late for a wrong token.
        self._ask(f"import {name}", "GET", "", params={"limit": 1})
        query = {**terms, "private": "true" if terms.get("private") else None}
        answer = self._ask(
            f"import {name}", "PUT", f"/{name}", _STORE_SECONDS, data=data, params=query
        )
        return self._body(answer, "state")

    def delete(self, name: str) -> None:
        """Remove an image, or forget an import that has failed."""
        self._ask(f"delete {name}", "DELETE", f"/{name}")

    def _ask(
        self, action: str, method: str, path: str, seconds: int = _READ_SECONDS, **options: Any
    ) -> requests.Response:
        try:
            answer = requests.request(
                method,
                f"{self._url}/v1/images{path}",
                auth=self._authorize,
                timeout=(_CONNECT_SECONDS, seconds),
                allow_redirects=False,
                verify=self._verify,
                **options,
            )
        except OSError as error:
            cause = _root_cause(error)
            cure = "give its authority by --os-cacert" if hasattr(cause, "verify_code") else _CHECK
            reason = printable(getattr(cause, "strerror", None) or cause)
            raise CommandError(
                f"Cannot reach the image service at {self._url} ({reason}): {cure}."
            ) from error
        if answer.status_code >= HTTPStatus.MULTIPLE_CHOICES:
            raise CommandError(f"The image service did not {action}: {_complaint(answer)}.")
        return answer

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        # As a plain header, requests would replace the token with an entry of ~/.netrc.
        if self._token:
            request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def _body(self, answer: requests.Response, expected: str) -> Mapping[str, Any]:
        try:
            body = answer.json()
        except ValueError:
            body = None
        if not (isinstance(body, dict) and expected in body):
            raise CommandError(f"The answer of {self._url} is not the image service's: {_CHECK}.")
        return body


def _complaint(answer: requests.Response) -> str:
    if answer.status_code == HTTPStatus.UNAUTHORIZED:
        return (
            "it needs one of its tokens. Set --images-token-file, LOSTWAX_IMAGES_TOKEN_FILE or "
            "LOSTWAX_IMAGES_TOKEN"
        )
    try:
        return printable(answer.json()["error"]).rstrip(".")
    except (LookupError, TypeError, ValueError):
        return f"HTTP {answer.status_code} {printable(answer.reason)}; {_CHECK}"


def _root_cause(error: BaseException) -> BaseException:
    while inner := error.__cause__ or error.__context__:
        error = inner
    return error
