"""The image service's API."""

from collections.abc import Iterator
from dataclasses import dataclass

from lostwax_lab import network
from lostwax_lab.clients.http import Client, Json

_PIECE = 16 << 20


@dataclass(frozen=True)
class Range:
    """A part of a disk view, in bytes."""

    start: int
    length: int
    kind: str


class Images(Client):
    def __init__(self, token: str, at: int | str = network.IMAGES_PORT) -> None:
        headers = {"Authorization": f"Bearer {token}"}
        super().__init__("The image service", at, headers)

    def deployments(self) -> list[Json]:
        return list(self.get("/v1/deployments")["deployments"])

    def deployment(self, deployment: str) -> Json:
        return self.get(f"/v1/deployments/{deployment}")

    def key(self, deployment: str) -> str:
        return str(self.request("POST", f"/v1/deployments/{deployment}/key").json()["key"])

    def discard(self, deployment: str) -> None:
        self.request("POST", f"/v1/deployments/{deployment}/revoke")
        self.request("DELETE", f"/v1/deployments/{deployment}")

    def set_background_copy(self, deployment: str, enabled: bool) -> None:
        self.request("PATCH", f"/v1/deployments/{deployment}", {"background_copy": enabled})

    def log(self, deployment: str) -> list[str]:
        return list(self.get(f"/v1/deployments/{deployment}/log")["lines"])

    def view(self, deployment: str) -> list[Range]:
        ranges = self.get(f"/v1/deployments/{deployment}/view")["ranges"]
        return [Range(part["start"], part["length"], part["kind"]) for part in ranges]

    def view_data(self, deployment: str) -> Iterator[tuple[int, bytes]]:
        """Every byte of the view, in pieces, each with its offset on the disk."""
        for part in self.view(deployment):
            end = part.start + part.length
            for offset in range(part.start, end, _PIECE):
                query = f"offset={offset}&length={min(_PIECE, end - offset)}"
                path = f"/v1/deployments/{deployment}/view/data?{query}"
                yield offset, self.request("GET", path).content
