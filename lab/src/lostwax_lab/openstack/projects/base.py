"""What OpenStack's projects have in common in the lab."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from lostwax_lab.clients.http import Client, Json
from lostwax_lab.errors import ApiError, NotRunningError
from lostwax_lab.openstack import venv
from lostwax_lab.openstack.cloud import CATALOG, Cloud
from lostwax_lab.rack import ironic, mariadb
from lostwax_lab.rack.ironic import Settings
from lostwax_lab.rack.site import Site


def token_checking(cloud: Cloud) -> Settings:
    """What lets a service ask Keystone about the tokens that it is shown."""
    options = {"www_authenticate_uri": CATALOG["identity"].url}
    return {"keystone_authtoken": cloud.credentials("service") | options}


def create(client: Client, path: str, kind: str, **fields: object) -> str:
    """POST a resource in the envelope that most of the APIs want, and return its id."""
    answer: Json = client.request("POST", path, {kind: fields}).json()
    return str(answer[kind]["id"])


class Project:
    """The steps are called in the order in which they stand here."""

    name: ClassVar[str]
    application: ClassVar[str]
    """The module that holds its WSGI application."""
    databases: ClassVar[tuple[str, ...]] = ()

    def __init__(self, cloud: Cloud) -> None:
        self.cloud = cloud
        self.folder = cloud.folder / self.name

    @property
    def port(self) -> int:
        return next(at.port for at in CATALOG.values() if at.service == self.name)

    @property
    def config_file(self) -> Path:
        return self.folder / f"{self.name}.conf"

    def install(self) -> None:
        """Fetch or build what it needs beyond the environment. This runs outside the lab."""

    def ironic_settings(self) -> Settings:
        """What Ironic must know of it."""
        return {}

    def settings(self) -> Settings:
        """What its configuration has beyond the common part."""
        return {}

    def configure(self) -> None:
        self.folder.mkdir()
        self.write_settings(self.config_file)

    def write_settings(self, path: Path, *on_top: Settings) -> None:
        common: Settings = {
            "DEFAULT": {"host": "lab", "state_path": self.folder, "transport_url": "fake:/"},
            "database": {"connection": mariadb.url(self.name)},
            "oslo_concurrency": {"lock_path": self.folder},
        }
        layers = (common, token_checking(self.cloud), self.settings(), *on_top)
        ironic.write_settings(path, ironic.merged(*layers))

    def migrations(self) -> list[list[str]]:
        """The commands that fill its empty databases. They must be the same in every lab."""
        return []

    def manage(self, program: str, *arguments: str) -> list[str]:
        """A command for the run folder."""
        config_file = self.config_file.relative_to(self.cloud.state.run)
        return [program, "--config-file", str(config_file), *arguments]

    def environment(self) -> dict[str, str]:
        return {
            f"OS_{self.name.upper()}_CONFIG_DIR": str(self.folder),
            "PYTHONPATH": "",
            "PYTHONDONTWRITEBYTECODE": "",
        }

    def start(self, lab: Site, sockets: Sequence[int] = ()) -> None:
        """Serve its API at its port, and on these sockets of the supervisor's."""
        settings = venv.FILES / "gunicorn_settings.py"
        command = [venv.program("gunicorn"), "--config", settings, self.application]
        where = {"LOSTWAX_PORT": str(self.port), "LOSTWAX_SOCKETS": " ".join(map(str, sockets))}
        lab.add_service(self.name, command, self.environment() | where, sockets)

    def answers(self) -> bool:
        with suppress(NotRunningError, ApiError):
            return Client(self.name, self.port).request("GET", "/").ok
        return False

    def furnish(self, lab: Site) -> None:
        """Create what a user finds there. It and Keystone answer by now."""
