"""Client of the image service's HTTP API."""

import base64
import ssl
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from http import HTTPStatus
from typing import Any, BinaryIO, TypeVar

import requests

from lostwax_ironic import conf, replicas, uploads
from lostwax_ironic.errors import (
    Conflict,
    NotFound,
    ServiceFailed,
    ServiceRefused,
    ServiceUnreachable,
    ServiceUntrusted,
    Unbootable,
)
from lostwax_ironic.options import MODERATION_LIMITS
from lostwax_ironic.resources import (
    Check,
    Checkpoint,
    Credentials,
    Deployment,
    Hypervisor,
    Image,
    Part,
    Terms,
    Transfer,
)

__all__ = [
    "Check",
    "Client",
    "Credentials",
    "Deployment",
    "Hypervisor",
    "Image",
    "Part",
    "Terms",
    "connect",
]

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
_Watcher = Callable[[Image], None]


class Client:
    """The calls that the driver makes. Each raises a ``ServiceError`` when it fails."""

    def __init__(self, endpoint: conf.Endpoint, on_upload: _Watcher | None = None) -> None:
        self._endpoint = endpoint
        self._on_upload = on_upload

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

    def upload_image(
        self,
        name: str,
        data: BinaryIO,
        checksum: str | None,
        timeout: int,
        disk_format: str | None = None,
    ) -> Image:
        """Send an image, and wait up to ``timeout`` seconds for the service to store it."""

        def report(sent: int, size: int) -> None:
            if self._on_upload:
                self._on_upload(Image(name, "importing", received_bytes=sent, source_bytes=size))

        return self._call(
            "import the image",
            "PUT",
            f"images/{name}",
            Image.from_json,
            read_timeout=timeout,
            data=uploads.Watched(data, report),
            params={"checksum": checksum, "format": disk_format},
        )

    def create_deployment(
        self,
        *,
        image: str,
        node: str,
        config_drive: bytes | None,
        root_device: Mapping[str, str | bool],
        policy: Mapping[str, int | str | None],
        owner: str | None = None,
        creator: str | None = None,
        fence: Mapping[str, object] | None = None,
    ) -> Credentials:
        """Create a deployment with a fresh key. A private image needs its own ``owner``."""
        # Left unsaid, the default suits a service that knows of no other policy too.
        policy = {name: v for name, v in policy.items() if (name, v) != ("policy", "vanish")}
        body = {
            "image": image,
            "node": node,
            "config_drive": base64.b64encode(config_drive).decode() if config_drive else None,
            "root_device": root_device,
            **_policy_body(policy),
            **({"owner": owner} if owner else {}),
            # A service from before fences refuses it.
            **({"fence": fence} if fence is not None else {}),
        }

        def create(**more: str) -> Credentials:
            return self._call(
                "create the deployment", "POST", "deployments", _credentials, json=body | more
            )

        if creator:
            with _if_creators_are_known():
                return create(creator=creator)
        return create()

    def create_check(self, node: str, creator: str | None = None) -> Credentials:
        """Create a deployment with no image, whose key lets the node report its hardware."""
        body = {"node": node, "creator": creator}
        return self._call("create the check", "POST", "checks", _credentials, json=body)

    def deployment(self, deployment: str) -> Deployment:
        """Look up a deployment."""
        path = f"deployments/{deployment}"
        return self._call("show the deployment", "GET", path, Deployment.from_json)

    def credentials(self, deployment: str) -> Credentials:
        """Fetch a live deployment's key again, for new boot media."""
        path = f"deployments/{deployment}/key"
        return self._call("show the deployment's key", "POST", path, _credentials)

    def deployments_of(self, node: str) -> list[Deployment]:
        """List a node's deployments, revoked ones included."""
        return self._deployments(node=node)

    def live_deployments(self) -> list[Deployment]:
        """List the deployments whose keys work, whoever made them."""
        states = ("new", "streaming", "complete")
        return [each for state in states for each in self._deployments(state=state)]

    def _deployments(self, **filters: str) -> list[Deployment]:
        def read(answer: Any) -> tuple[list[Deployment], str | None]:
            page = [Deployment.from_json(each) for each in answer["deployments"]]
            return page, answer.get("next")

        found: list[Deployment] = []
        marker = None
        while True:
            query = {**filters, "limit": _PAGE, "marker": marker}
            page, marker = self._call("list deployments", "GET", "deployments", read, params=query)
            found += page
            if marker is None:
                return found

    def adjust(self, deployment: str, policy: Mapping[str, int | str | None]) -> None:
        """Change some settings of a running deployment."""
        body = _policy_body(policy)
        self._send("change the deployment", "PATCH", f"deployments/{deployment}", json=body)

    def set_fence(self, deployment: str, rules: Mapping[str, object]) -> Deployment:
        """Replace a fence's rules. The same ones keep their epoch."""
        path, body = f"deployments/{deployment}", {"fence": rules}
        return self._call("change the fence", "PATCH", path, Deployment.from_json, json=body)

    def claim(self, deployment: str, creator: str | None) -> None:
        """Make an adopted deployment this Ironic's own."""
        body = {"creator": creator}
        with _if_creators_are_known():
            self._send("claim the deployment", "PATCH", f"deployments/{deployment}", json=body)

    def release(self, deployment: str) -> None:
        """Let the hypervisor of a complete deployment leave."""
        self._send("release the deployment", "POST", f"deployments/{deployment}/release")

    def revoke(self, deployment: str) -> None:
        """End a deployment: its key reads nothing more."""
        self._send("revoke the deployment", "POST", f"deployments/{deployment}/revoke")

    def delete(self, deployment: str) -> None:
        """Revoke a deployment, and have the service forget it."""
        self._send("delete the deployment", "DELETE", f"deployments/{deployment}")

    def delete_image(self, name: str) -> None:
        """Delete an image that no deployment needs."""
        self._send("delete the image", "DELETE", f"images/{name}")

    def create_transfer(self, request: Mapping[str, object]) -> Transfer:
        """Start a migration, checkpoint, snapshot or restore."""
        action = f"start the {request['kind']}"
        return self._call(action, "POST", "transfers", Transfer.from_json, json=request)

    def transfer(self, transfer: str) -> Transfer:
        """Look up a transfer."""
        return self._call("show the transfer", "GET", f"transfers/{transfer}", Transfer.from_json)

    def cancel_transfer(self, transfer: str) -> Transfer:
        """End a transfer. One that was committed stays so."""
        path = f"transfers/{transfer}/cancel"
        return self._call("cancel the transfer", "POST", path, Transfer.from_json)

    def delete_transfer(self, transfer: str) -> None:
        """Have the service forget a transfer that has ended."""
        self._send("delete the transfer", "DELETE", f"transfers/{transfer}")

    def transfers(self, *, skip_damaged: bool = False) -> list[Transfer]:
        """List all transfers."""
        return self._list("transfers", Transfer.from_json, skip_damaged)

    def checkpoints(self, *, skip_damaged: bool = False) -> list[Checkpoint]:
        """List all checkpoints."""
        return self._list("checkpoints", Checkpoint.from_json, skip_damaged)

    def delete_checkpoint(self, name: str) -> None:
        """Delete a checkpoint."""
        self._send("delete the checkpoint", "DELETE", f"checkpoints/{name}")

    def _list(self, things: str, read: Callable[[Any], _T], skip_damaged: bool) -> list[_T]:
        """Fail at a record that the service cannot read, which must not pass for absent."""
        action = f"list {things}"

        def read_all(answer: Any) -> list[_T]:
            sound = [*map(read, answer[things])]
            if not skip_damaged and (damaged := answer.get("damaged")):
                raise ServiceRefused(action=action, reason=damaged[0]["problem"])
            return sound

        return self._call(action, "GET", things, read_all)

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
        if response.status_code >= HTTPStatus.INTERNAL_SERVER_ERROR:
            raise ServiceFailed(action=action, url=url, reason=_complaint(response))
        if response.status_code >= HTTPStatus.MULTIPLE_CHOICES:
            raise _refusal(response)(action=action, reason=_complaint(response))
        return response

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        # As a plain header, requests would replace the token with an entry of ~/.netrc.
        request.headers["Authorization"] = f"Bearer {self._endpoint.token}"
        return request


def connect(on_upload: _Watcher | None = None) -> Client:
    """Return a client of the configured image service. ``on_upload`` hears how an upload goes."""
    return Client(conf.endpoint(), on_upload)


def _credentials(answer: Any) -> Credentials:
    return Credentials(answer["id"], answer["key"])


@contextmanager
def _if_creators_are_known() -> Iterator[None]:
    """Pass over an older service's refusal. Only the search for orphans needs a creator."""
    try:
        yield
    except ServiceRefused as error:
        if "unknown field `creator`" not in str(error):
            raise


def _policy_body(policy: Mapping[str, int | str | None]) -> dict[str, object]:
    rest: dict[str, object] = dict(policy)
    moderation = {name: rest.pop(name) for name in MODERATION_LIMITS if name in policy}
    return {**rest, "moderation": moderation}


def _refusal(response: requests.Response) -> type[ServiceRefused]:
    with suppress(ValueError, LookupError, TypeError):
        if response.json()["kind"] == "unbootable":
            return Unbootable
    return _REFUSALS.get(response.status_code, ServiceRefused)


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
