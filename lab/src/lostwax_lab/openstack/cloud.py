"""A lab's OpenStack as its users see it: who may log in, and where the services answer."""

import json
import secrets
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from lostwax_lab import network
from lostwax_lab.clients.http import Client, Json
from lostwax_lab.errors import LabError
from lostwax_lab.paths import StateDir

ALL = ("keystone", "glance", "placement", "neutron", "nova", "horizon")
_NEEDS = {"nova": ("glance", "placement", "neutron"), "horizon": ("nova",)}

REGION = "RegionOne"
DOMAIN = "default"


@dataclass(frozen=True)
class Endpoint:
    service: str
    port: int
    path: str = ""

    @property
    def url(self) -> str:
        return network.url(self.port) + self.path


CATALOG = {
    "identity": Endpoint("keystone", 5000, "/v3"),
    "image": Endpoint("glance", 9292),
    "placement": Endpoint("placement", 8778),
    "network": Endpoint("neutron", 9696),
    "compute": Endpoint("nova", 8774, "/v2.1"),
    "baremetal": Endpoint("ironic", network.IRONIC_PORT),
}


@dataclass(frozen=True)
class Login:
    user: str
    project: str | None
    """None stands for the whole system."""
    roles: tuple[str, ...]

    def token(self, password: str) -> str:
        domain = {"domain": {"id": DOMAIN}}
        user = {"name": self.user, "password": password, **domain}
        identity = {"methods": ["password"], "password": {"user": user}}
        scope: Json = {"system": {"all": True}}
        if self.project:
            scope = {"project": {"name": self.project, **domain}}
        answer = Client("Keystone", CATALOG["identity"].url).request(
            "POST", "/auth/tokens?nocatalog", {"auth": {"identity": identity, "scope": scope}}
        )
        return answer.headers["X-Subject-Token"]


LOGINS = {
    "admin": Login("admin", "admin", ("admin",)),
    "demo": Login("demo", "demo", ("member",)),
    "system": Login("admin", None, ("admin",)),
    "service": Login("service", "service", ("admin", "service")),
}


@dataclass(frozen=True)
class Cloud:
    state: StateDir
    services: tuple[str, ...]
    passwords: dict[str, str] = field(repr=False)
    horizon_port: int | None = None
    """On the host's loopback."""
    logins: dict[str, Login] = field(default_factory=LOGINS.copy, repr=False, compare=False)
    """The lab's own, and those that this process has added."""
    _tokens: dict[str, str] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def plan(cls, state: StateDir, services: Collection[str], horizon_port: int | None) -> Self:
        """A cloud with new passwords."""
        passwords = {login.user: secrets.token_hex(8) for login in LOGINS.values()}
        return cls(state, tuple(services), passwords, horizon_port)

    @classmethod
    def load(cls, state: StateDir) -> Self | None:
        """The cloud of a lab that was started with one."""
        try:
            saved = json.loads(_file(state).read_text())
        except FileNotFoundError:
            return None
        return cls(state, tuple(saved["services"]), saved["passwords"], saved["horizon_port"])

    def save(self) -> None:
        self.folder.mkdir()
        fields = ("services", "passwords", "horizon_port")
        _file(self.state).write_text(json.dumps({name: getattr(self, name) for name in fields}))

    @property
    def folder(self) -> Path:
        return _file(self.state).parent

    @property
    def catalog(self) -> dict[str, Endpoint]:
        running = (*self.services, "ironic")
        return {kind: at for kind, at in CATALOG.items() if at.service in running}

    @property
    def horizon_url(self) -> str | None:
        return f"{network.url(self.horizon_port)}/" if self.horizon_port else None

    def password(self, user: str) -> str:
        """`user`, here and below, is a key of `logins`."""
        return self.passwords[self.logins[user].user]

    def token(self, user: str) -> str:
        if user not in self._tokens:
            self._tokens[user] = self.logins[user].token(self.password(user))
        return self._tokens[user]

    def client(self, kind: str, user: str = "admin", **headers: str) -> Client:
        """A client of the service with that type in the catalog."""
        at = self.catalog[kind]
        return Client(at.service.title(), at.url, headers, token=lambda: self.token(user))

    def credentials(self, user: str) -> dict[str, str]:
        """The options of keystoneauth's password plug-in."""
        login = self.logins[user]
        scope = {"system_scope": "all"}
        if login.project:
            scope = {"project_name": login.project, "project_domain_id": DOMAIN}
        return {
            "auth_type": "password",
            "auth_url": CATALOG["identity"].url,
            "region_name": REGION,
            "username": login.user,
            "user_domain_id": DOMAIN,
            "password": self.password(user),
            **scope,
        }

    def environment(self, user: str) -> dict[str, str]:
        """What logs OpenStack's clients in."""
        return {f"OS_{name.upper()}": value for name, value in self.credentials(user).items()}

    def node_fields(self) -> Json:
        """What a node is enrolled with. Ironic shows a project only the nodes that it holds."""
        network_interface = "lostwax-flat" if "neutron" in self.services else "noop"
        return {"owner": self.project_id("admin"), "network_interface": network_interface}

    def project_id(self, name: str) -> str:
        (project,) = self.client("identity").get(f"/projects?name={name}")["projects"]
        return str(project["id"])


def with_needs(services: Collection[str]) -> tuple[str, ...]:
    """These services and those that they cannot do without."""
    if unknown := sorted(set(services) - set(ALL)):
        raise LabError(f"The lab has no {unknown[0]!r}. Choose from: {', '.join(ALL)}.")
    wanted = {"keystone", *services}
    for name in reversed(ALL):
        if name in wanted:
            wanted.update(_NEEDS.get(name, ()))
    return tuple(name for name in ALL if name in wanted)


def _file(state: StateDir) -> Path:
    return state.run / "openstack" / "cloud.json"
