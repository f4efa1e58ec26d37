"""What the clients share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import requests

from lostwax_lab import network
from lostwax_lab.errors import ApiError, NotRunningError

Json = dict[str, Any]

_TIMEOUT = 120


class Client:
    def __init__(
        self,
        service: str,
        at: int | str,
        headers: dict[str, str] | None = None,
        token: Callable[[], str] | None = None,
        certificate: Path | None = None,
    ) -> None:
        """`at` is a URL, or a port of the rack's own address. `token` gives one of Keystone's."""
        self._service = service
        self._url = network.url(at) if isinstance(at, int) else at
        self._headers = headers or {}
        self._token = token
        self._trusted = str(certificate) if certificate else True

    def request(self, method: str, path: str, body: object = None) -> requests.Response:
        return self._send(method, path, {}, json=body)

    def upload(self, path: str, file: Path) -> None:
        with file.open("rb") as data:
            self._send("PUT", path, {"Content-Type": "application/octet-stream"}, data=data)

    def _send(
        self, method: str, path: str, headers: dict[str, str], **body: Any
    ) -> requests.Response:
        headers = self._headers | headers | ({"X-Auth-Token": self._token()} if self._token else {})
        try:
            with requests.Session() as session:
                session.trust_env = False  # No proxy can be reached from the lab.
                session.verify = self._trusted
                response = session.request(
                    method, self._url + path, headers=headers, timeout=_TIMEOUT, **body
                )
        except requests.RequestException as error:
            raise NotRunningError(
                f"{self._service} does not answer at {self._url}. See: lostwax-lab status"
            ) from error
        if not response.ok:
            raise ApiError(
                f"{self._service} refused {method} {path}: {response.text}",
                response.status_code,
            )
        return response

    def get(self, path: str) -> Json:
        document: Json = self.request("GET", path).json()
        return document
