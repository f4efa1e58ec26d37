"""What the clients share."""

from typing import Any

import requests

from lostwax_lab.errors import ApiError, NotRunningError
from lostwax_lab.rack import network

Json = dict[str, Any]

_TIMEOUT = 120


class Client:
    def __init__(self, service: str, at: int | str, headers: dict[str, str] | None = None) -> None:
        """`at` is a URL, or a port of the rack's own address."""
        self._service = service
        self._url = network.url(at) if isinstance(at, int) else at
        self._headers = headers

    def request(self, method: str, path: str, body: object = None) -> requests.Response:
        try:
            with requests.Session() as session:
                session.trust_env = False  # No proxy can be reached from the lab.
                response = session.request(
                    method, self._url + path, json=body, headers=self._headers, timeout=_TIMEOUT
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
