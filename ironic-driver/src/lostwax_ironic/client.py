"""Client of the image service's HTTP API."""

import base64
import ssl
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from http import HTTPStatus
from typing import Any, BinaryIO, Self, TypeVar

import requests

from lostwax_ironic import conf, replicas
from lostwax_ironic.errors import (
    Conflict,
    NotFound,
    ServiceRefused,
    ServiceUnreachable,
    ServiceUntrusted,
)

_T = TypeVar("_T")

_CONNECT_TIMEOUT = 5
_READ_TIMEOUT = 30
_PAGE = 500
_REFUSALS: dict[int, type[ServiceRefused]] = {
    HTTPStatus.NOT_FOUND: NotFound,
    HTTPStatus.CONFLICT: Conflict,
}
# What a proxy in front of the service says while the service is down.
_OUTAGES = (
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
)


@dataclass(frozen=True)
class Image:
    """An image in the service. ``state`` is importing, ready or failed."""

    name: str
    state: str
    error: str | None = None
    sector_size: int | None = None

    @classmethod
    def from_json(cls, body: Any) -> Self:
        """Read the API's form."""
        return cls(
            name=body["name"],
            state=body["state"],
            error=body.get("error"),
            sector_size=body.get("sector_size"),
        )


@dataclass(frozen=True)
class Terms:
    """What goes with an image's URL. ``ca_bundle`` is PEM text."""

    owner: str | None = None
    private: bool = False
    format: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    ca_bundle: str | None = field(default=None, repr=False)
    plain_http: bool = False


@dataclass(frozen=True)
class Hypervisor:
    """What a hypervisor last reported. ``stage`` is preparing, loader, os, left or stayed."""

    stage: str
    seconds_since_heard: float = 0
    stall: str | None = None


@dataclass(frozen=True)
class Deployment:
    """A deployment in the service. ``state`` is new, streaming, complete or revoked."""

    id: str
    state: str
    completed: bool = False
    error: str | None = None
    wrong_key_attempts: int = 0
    hypervisor: Hypervisor | None = None

    @classmethod
    def from_json(cls, body: Any) -> Self:
        """Read the API's form."""
        report = body["hypervisor"]
        return cls(
            id=body["id"],
            state=body["state"],
            completed=body["completed"],
            error=body["error"],
            wrong_key_attempts=body["wrong_key_attempts"],
            hypervisor=report
            and Hypervisor(report["stage"], report["seconds_since_heard"], report["stall"]),
        )


@dataclass(frozen=True)
class Credentials:
    """What lets a hypervisor run a deployment. The service shows the key only once."""

    deployment: str
    key: str = field(repr=False)


class Client:
    """The calls that the driver makes. Each raises a ``ServiceError`` when it fails."""

    def __init__(self, endpoint: conf.Endpoint) -> None:
        self._endpoint = endpoint

    def image(self, name: str) -> Image | None:
        """Look up an image, which may not exist."""
        try:
            return self._call("show the image", "GET", f"images/{name}", Image.from_json)
        except NotFound:
            return None

    def import_image(
        self, name: str, source: str, checksum: str | None, terms: Terms | None = None
    ) -> Image:
        """Have the service download an image, without waiting for it."""
        given = {key: value for key, value in asdict(terms or Terms()).items() if value}
        body = {"name": name, "source": source, "checksum": checksum, **given}
        return self._call("import the image", "POST", "images", Image.from_json, json=body)

    def upload_image(self, name: str, data: BinaryIO, checksum: str | None, timeout: int) -> Image:
        """Send an image, and wait up to ``timeout`` seconds for the service to store it."""
        return self._call(
            "import the image",
            "PUT",
            f"images/{name}",
            Image.from_json,
            read_timeout=timeout,
            data=data,
            params={"checksum": checksum},
        )

    def create_deployment(
        self,
        *,
        image: str,
        node: str,
        config_drive: bytes | None,
        root_device: Mapping[str, str | bool],
        policy: Mapping[str, int | None],
        owner: str | None = None,
    ) -> Credentials:
        """Create a deployment with a fresh key. A private image needs its own ``owner``."""
        body = {
            "image": image,
            "node": node,
            "config_drive": base64.b64encode(config_drive).decode() if config_drive else None,
            "root_device": root_device,
            **_policy_body(policy),
            **({"owner": owner} if owner else {}),
        }
        return self._call(
            "create the deployment",
            "POST",
            "deployments",
            lambda answer: Credentials(answer["id"], answer["key"]),
            json=body,
        )

    def deployment(self, deployment: str) -> Deployment:
        """Look up a deployment."""
        path = f"deployments/{deployment}"
        return self._call("show the deployment", "GET", path, Deployment.from_json)

    def deployments_of(self, node: str) -> list[Deployment]:
        """List a node's deployments, revoked ones included."""

        def read(answer: Any) -> tuple[list[Deployment], str | None]:
            page = [Deployment.from_json(each) for each in answer["deployments"]]
            return page, answer.get("next")

        found: list[Deployment] = []
        marker = None
        while True:
            query = {"node": node, "limit": _PAGE, "marker": marker}
            page, marker = self._call("list deployments", "GET", "deployments", read, params=query)
            found += page
            if marker is None:
                return found

    def adjust(self, deployment: str, policy: Mapping[str, int | None]) -> None:
        """Change some settings of a running deployment."""
        body = _policy_body(policy)
        self._send("change the deployment", "PATCH", f"deployments/{deployment}", json=body)

    def release(self, deployment: str) -> None:
        """Let the hypervisor of a complete deployment leave."""
        self._send("release the deployment", "POST", f"deployments/{deployment}/release")

    def revoke(self, deployment: str) -> None:
        """End a deployment: its key reads nothing more."""
        self._send("revoke the deployment", "POST", f"deployments/{deployment}/revoke")

    def _call(
        self,
        action: str,
        method: str,
        path: str,
        read: Callable[[Any], _T],
        **request: Any,
    ) -> _T:
        response = self._send(action, method, path, **request)
        try:
            return read(response.json())
        except (ValueError, LookupError, TypeError):
            # The body may hold a key, so neither it nor the parser's error is passed on.
            reason = "its answer is not that of lostwax-images; check [lostwax]api_url"
            raise ServiceRefused(action=action, reason=reason) from None

    def _send(self, action: str, method: str, path: str, **request: Any) -> requests.Response:
        data = request.get("data")
        start = data and data.tell()

        def send(url: str) -> requests.Response:
            if data:
                data.seek(start)
            return self._send_to(url, action, method, path, **request)

        return replicas.in_turn([self._endpoint.url, *self._endpoint.other_urls], send)

    def _send_to(
        self,
        url: str,
        action: str,
        method: str,
        path: str,
        read_timeout: int = _READ_TIMEOUT,
        **request: Any,
    ) -> requests.Response:
        try:
            response = requests.request(
                method,
                f"{url}/v1/{path}",
                auth=self._authorize,
                timeout=(_CONNECT_TIMEOUT, read_timeout),
                allow_redirects=False,
                verify=self._endpoint.ca_file or True,
                # A proxy that is set for downloads must not see the token, keys and config drives.
                proxies=dict.fromkeys(("http", "https", "all"), ""),
                **request,
            )
        except requests.RequestException as error:
            cause = _root_cause(error)
            if isinstance(cause, ssl.SSLCertVerificationError):
                raise ServiceUntrusted(url=url, reason=cause.verify_message) from error
            reason = getattr(cause, "strerror", None) or str(cause)
            raise ServiceUnreachable(url=url, reason=reason) from error
        if response.status_code in _OUTAGES:
            raise ServiceUnreachable(url=url, reason=_complaint(response))
        if response.status_code >= HTTPStatus.MULTIPLE_CHOICES:
            refusal = _REFUSALS.get(response.status_code, ServiceRefused)
            raise refusal(action=action, reason=_complaint(response))
        return response

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        # As a plain header, requests would replace the token with an entry of ~/.netrc.
        request.headers["Authorization"] = f"Bearer {self._endpoint.token}"
        return request


def connect() -> Client:
    """Return a client of the configured image service."""
    return Client(conf.endpoint())


def _policy_body(policy: Mapping[str, int | None]) -> dict[str, object]:
    rest: dict[str, object] = dict(policy)
    moderation = {name: rest.pop(name) for name in conf.MODERATION_LIMITS if name in policy}
    return {**rest, "moderation": moderation}


def _complaint(response: requests.Response) -> str:
    if response.status_code == HTTPStatus.UNAUTHORIZED:
        return "[lostwax]api_token is not the token in its --token-file"
    try:
        return str(response.json()["error"])
    except (ValueError, LookupError, TypeError):
        return f"HTTP {response.status_code} {response.reason}"


def _root_cause(error: BaseException) -> BaseException:
    """Dig "Connection refused" out of the layers that requests and urllib3 put around it."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return error
