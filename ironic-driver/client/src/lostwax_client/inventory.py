"""Ask a base server, by Redfish, which boards and VM slots it has."""

from dataclasses import dataclass, field
from typing import Any

import requests
from osc_lib.exceptions import CommandError
from requests.auth import HTTPBasicAuth

from lostwax_client.checked import printable, text

_TIMEOUT_SECONDS = 30
_PRODUCT = "lostwax-board"


@dataclass(frozen=True)
class Login:
    """How to reach a base server. ``url`` has no path."""

    url: str
    username: str
    password: str = field(repr=False)
    ca_bundle: str | None = None


@dataclass(frozen=True)
class Slot:
    """A board or a VM slot. ``uuid`` stays when its base is renamed or gets another address."""

    base: str
    name: str
    uuid: str
    path: str
    kind: str
    cpus: int
    memory_mib: int
    volume_bytes: int
    pool: str
    has_volume: bool
    mac: str
    switch_port: str | None
    trouble: str | None


def slots(login: Login) -> list[Slot]:
    """Return them all, or raise a ``CommandError``."""
    try:
        if _get(login, "/redfish/v1/").get("Product") == _PRODUCT:
            base = _get(login, "/redfish/v1/Chassis/base")
            return [
                _slot(login, base["Name"], link["@odata.id"])
                for link in base["Links"]["ComputerSystems"]
            ]
    except (AttributeError, LookupError, TypeError, ValueError):
        pass
    raise CommandError(f"What answers at {login.url} is not {_PRODUCT}: check the URL.")


def _slot(login: Login, base: str, path: str) -> Slot:
    system, nic = _get(login, path), _get(login, f"{path}/EthernetInterfaces/nic")
    ours, conditions = system["Oem"]["Lostwax"], system["Status"].get("Conditions")
    has_volume = ours["Volume"] is not None
    return Slot(
        base=printable(base),
        name=printable(system["Id"]),
        uuid=printable(system["UUID"]),
        path=path,
        kind="vm" if system["SystemType"] == "Virtual" else "board",
        cpus=int(system["ProcessorSummary"]["LogicalProcessorCount"]),
        memory_mib=round(system["MemorySummary"]["TotalSystemMemoryGiB"] * 1024),
        volume_bytes=int(ours["VolumeBytes"]),
        pool=printable(ours["Pool"]),
        has_volume=has_volume,
        # An instance that has migrated here has brought its address along.
        mac=printable(nic["MACAddress" if has_volume else "PermanentMACAddress"]),
        switch_port=text(nic["Oem"]["Lostwax"]["SwitchPort"]),
        trouble=text(conditions[0]["Message"]) if conditions else None,
    )


def _get(login: Login, path: str) -> Any:
    try:
        response = requests.get(
            f"{login.url}/{path.lstrip('/')}",
            # Text would be sent as Latin-1.
            auth=HTTPBasicAuth(login.username.encode(), login.password.encode()),
            verify=login.ca_bundle or True,
            timeout=_TIMEOUT_SECONDS,
            allow_redirects=False,
        )
    except requests.exceptions.SSLError as error:
        raise CommandError(
            f"Cannot trust {login.url} ({printable(error)}): "
            "name its certificate's authority with --ca-bundle."
        ) from error
    except OSError as error:
        raise CommandError(
            f"Cannot reach {login.url} ({printable(error)}): check that {_PRODUCT} runs there."
        ) from error
    if response.status_code == requests.codes.unauthorized:
        raise CommandError(
            f"{login.url} refuses the login of '{printable(login.username)}': "
            "check --username and the password against an [[account]] of its configuration."
        )
    return response.json()
