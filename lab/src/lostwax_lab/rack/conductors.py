"""Ironic as production runs it: an API, and two conductors with their own hosts, on MariaDB."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from lostwax_lab import network, wait
from lostwax_lab.errors import ApiError, NotRunningError
from lostwax_lab.rack import ironic, mariadb, services
from lostwax_lab.rack.site import Site

WEB_PORTS = {"127.0.0.2": 8082, "127.0.0.3": 8083}
"""Each conductor's host name, by which JSON-RPC reaches it, and the port of its web server."""

_START_TIMEOUT = 300
_DATABASE = "ironic_pair"
_SHARED: ironic.Settings = {
    "DEFAULT": {"rpc_transport": "json-rpc", "hash_ring_reset_interval": 2},
    "api": {"api_workers": 1},
    "database": {"connection": mariadb.url(_DATABASE)},
    "conductor": {
        "heartbeat_interval": 2,
        "heartbeat_timeout": 20,
        "check_provision_state_interval": 3,
        "sync_local_state_interval": 3,
    },
}


class Conductors:
    def __init__(self, lab: Site) -> None:
        self._lab = lab

    def web_url(self, host: str) -> str:
        return network.rack_url(WEB_PORTS[host])

    def start(self, *hosts: str) -> None:
        """Return when Ironic counts them as alive."""
        lab = self._lab
        for host in hosts:
            name, web_root = f"conductor-{host}", lab.state.run / f"http-{host}"
            web_root.mkdir(exist_ok=True)
            own: ironic.Settings = {
                "DEFAULT": {"host": host},
                "json_rpc": {"host_ip": host},
                "deploy": {"http_root": web_root, "http_url": self.web_url(host)},
            }
            ironic.configure(lab.state, name, ironic.merged(_SHARED, own))
            lab.add_service(f"files-{host}", services.file_server(web_root, WEB_PORTS[host]))
            lab.add_service(name, ironic.command(lab.state, "conductor", name))
        wait.until(lambda: self._alive() >= set(hosts), "the conductors", _START_TIMEOUT, 1)

    def kill(self, host: str) -> None:
        """As if the host had lost power: its web server goes too."""
        for name in (f"conductor-{host}", f"files-{host}"):
            self._lab.remove_service(name)

    def _alive(self) -> set[str]:
        self._lab.check_services()
        with suppress(NotRunningError, ApiError):
            drivers = self._lab.ironic.get("/v1/drivers")["drivers"]
            return {host for each in drivers if each["name"] == "lostwax" for host in each["hosts"]}
        return set()


@contextmanager
def pair(lab: Site) -> Iterator[Conductors]:
    """Take the place of the lab's Ironic, with a database that has no nodes."""
    state, conductors = lab.state, Conductors(lab)
    mariadb.start(lab, _DATABASE)
    ironic.configure(state, "api", _SHARED)
    ironic.create_schema(state, "api")
    with lab.service_stopped("ironic"):
        lab.remove_service("ironic")
        try:
            lab.add_service("api", ironic.command(state, "api", "api"))
            conductors.start(*WEB_PORTS)
            yield conductors
        finally:
            for host in WEB_PORTS:
                conductors.kill(host)
            lab.remove_service("api")
