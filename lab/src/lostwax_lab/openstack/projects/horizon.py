"""Horizon, with Lostwax's plug-in."""

import secrets
import shutil
import socket

from lostwax_lab import network
from lostwax_lab.errors import HostError
from lostwax_lab.openstack import cache, venv
from lostwax_lab.openstack.cloud import CATALOG, Cloud
from lostwax_lab.openstack.projects.base import Project

PORT = 8088
"""Inside the lab, and by preference on the host."""

_PLUG_IN = "lostwax_horizon"
_STATIC = "horizon-static"
_SETTINGS = venv.FILES / "local_settings.py"


def listen(port: int | None) -> socket.socket:
    """Open Horizon's door, before entering the lab. 0 is any free port, and None prefers `PORT`.

    A socket stays in the network that it was made in. So Horizon, which inherits this one,
    answers on the host's loopback, and the lab gains no interface or route.
    """
    try:
        return socket.create_server((network.LOOPBACK, PORT if port is None else port))
    except OSError as error:
        if port is None:
            return listen(0)
        raise HostError(
            f"Horizon cannot listen on {network.LOOPBACK}:{port} ({error.strerror}). "
            "Choose another port with --horizon-port."
        ) from error


class Horizon(Project):
    name = "horizon"
    application = "openstack_dashboard.wsgi"

    def __init__(self, cloud: Cloud) -> None:
        super().__init__(cloud)
        self._secret = secrets.token_hex(32)

    @property
    def port(self) -> int:
        return PORT

    def install(self) -> None:
        venv.ensure_plug_ins()
        inputs = (venv.recipe(), venv.site_packages() / _PLUG_IN, _SETTINGS)
        cache.ensure(_STATIC, inputs, "Compiling Horizon's scripts and styles", self._build)

    def _build(self) -> None:
        local = venv.site_packages() / "openstack_dashboard" / "local"
        shutil.copy(_SETTINGS, local)
        shutil.copy(venv.site_packages() / _PLUG_IN / "enabled/_2300_lostwax.py", local / "enabled")
        for step in (("collectstatic", "--noinput"), ("compress",)):
            cache.run(
                *(venv.program("django-admin"), *step, "--settings=openstack_dashboard.settings"),
                environment=self.environment(),
            )

    def configure(self) -> None:
        """Its settings come with the environment."""

    def environment(self) -> dict[str, str]:
        return super().environment() | {
            "LOSTWAX_HORIZON_SECRET": self._secret,
            "LOSTWAX_HORIZON_STATIC": str(cache.folder(_STATIC)),
            "LOSTWAX_HORIZON_KEYSTONE": CATALOG["identity"].url,
            "LOSTWAX_HORIZON_PORT": str(self.cloud.horizon_port),
        }
