"""Keystone, with the lab's users and its catalog."""

import base64
import secrets

from lostwax_lab.clients.http import Client
from lostwax_lab.openstack import overrides
from lostwax_lab.openstack.cloud import CATALOG, DOMAIN, LOGINS, REGION, Cloud, Login
from lostwax_lab.openstack.projects.base import Project, create, token_checking
from lostwax_lab.rack.ironic import Settings
from lostwax_lab.rack.site import Site

_FIRST = Login("bootstrap", "admin", ("admin",))
"""The one user of the cached database, whose name is its password. It is deleted at each start."""

_FERNET_KEY_BYTES = 32
_TOKEN_SECONDS = 7 * 24 * 3600


def add_login(cloud: Cloud, project: str | None, role: str) -> str:
    """Make a user with one role, in the system or in a project that may be new.

    Returns the name by which `cloud` logs it in.
    """
    name = f"{project or 'system'}-{role}-{secrets.token_hex(2)}"
    cloud.logins[name] = Login(name, project, (role,))
    cloud.passwords[name] = secrets.token_hex(8)
    _register(cloud.client("identity"), cloud.logins[name], cloud.passwords[name])
    return name


def _register(keystone: Client, login: Login, password: str) -> None:
    def ensure(kind: str, name: str, **fields: str) -> str:
        return _find(keystone, kind, name) or create(
            keystone, f"/{kind}s", kind, name=name, domain_id=DOMAIN, **fields
        )

    user = ensure("user", login.user, password=password)
    scope = f"/projects/{ensure('project', login.project)}" if login.project else "/system"
    for role in login.roles:
        keystone.request("PUT", f"{scope}/users/{user}/roles/{_find(keystone, 'role', role)}")


def _find(keystone: Client, kind: str, name: str) -> str | None:
    return next((each["id"] for each in keystone.get(f"/{kind}s?name={name}")[f"{kind}s"]), None)


class Keystone(Project):
    name = "keystone"
    application = "keystone.wsgi.api"
    databases = ("keystone",)

    def ironic_settings(self) -> Settings:
        return {
            "DEFAULT": {"auth_strategy": "keystone", "rbac_service_role_elevated_access": True},
            "oslo_policy": {"policy_dirs": overrides.folder(self.cloud)},
            **token_checking(self.cloud),
        }

    def settings(self) -> Settings:
        keys = {"key_repository": self.folder / "keys"}
        return {
            # There is one process, so its own memory is a cache that is never stale.
            "cache": {"enabled": True, "backend": "oslo_cache.dict"},
            # The passwords are random, and slow hashing would only slow each login.
            "identity": {"password_hash_rounds": 4},
            "token": {"expiration": _TOKEN_SECONDS},
            **dict.fromkeys(("credential", "fernet_receipts", "fernet_tokens"), keys),
        }

    def configure(self) -> None:
        super().configure()
        keys = self.folder / "keys"
        keys.mkdir(mode=0o700)
        for staged_or_primary in ("0", "1"):
            key = base64.urlsafe_b64encode(secrets.token_bytes(_FERNET_KEY_BYTES))
            (keys / staged_or_primary).write_bytes(key)

    def migrations(self) -> list[list[str]]:
        first = (
            f"--bootstrap-username={_FIRST.user}",
            f"--bootstrap-password={_FIRST.user}",
            f"--bootstrap-region-id={REGION}",
        )
        return [
            self.manage("keystone-manage", "db_sync"),
            self.manage("keystone-manage", "bootstrap", *first),
        ]

    def furnish(self, lab: Site) -> None:
        token = _FIRST.token(_FIRST.user)
        keystone = Client("Keystone", CATALOG["identity"].url, token=lambda: token)
        for kind, at in self.cloud.catalog.items():
            service = create(keystone, "/services", "service", name=at.service, type=kind)
            for interface in ("public", "internal"):
                where = {"interface": interface, "region_id": REGION, "url": at.url}
                create(keystone, "/endpoints", "endpoint", service_id=service, **where)
        for name, login in LOGINS.items():
            _register(keystone, login, self.cloud.password(name))
        keystone.request("DELETE", f"/users/{_find(keystone, 'user', _FIRST.user)}")
