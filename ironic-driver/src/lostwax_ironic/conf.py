"""The driver's settings, and checks of those that oslo.config cannot judge by their type."""

import os
import re
from dataclasses import dataclass, field
from ipaddress import IPv4Address
from pathlib import Path

from oslo_config import cfg

from lostwax_ironic.errors import BadOption
from lostwax_ironic.options import DEFAULT_WIRE_PORT, GROUP, MAX_WIRE_ADDRESSES, OPTIONS

CONF = cfg.CONF
CONF.register_opts(OPTIONS, group=GROUP)
# Without this group, Ironic would fail on every board that has no redfish_verify_ca.
CONF.register_opt(cfg.StrOpt("verify_ca", default="${lostwax.verify_ca}"), group="lostwax-board")


@dataclass(frozen=True)
class Endpoint:
    """Where the image service's API is, and what opens it."""

    url: str
    token: str = field(repr=False)
    other_urls: tuple[str, ...] = ()
    ca_file: str | None = None


def endpoint() -> Endpoint:
    """Return the checked API settings."""
    token = CONF.lostwax.api_token or ""
    if not re.fullmatch(r"[!-~]+", token):
        raise BadOption(
            option="[lostwax]api_token",
            problem="must be set to the one word in the image service's --token-file",
        )
    urls = [url.rstrip("/") for url in CONF.lostwax.api_url]
    if not urls:
        raise BadOption(option="[lostwax]api_url", problem="must name the image service's API")
    ca_file = CONF.lostwax.api_ca_file
    if ca_file and not os.access(ca_file, os.R_OK):
        raise BadOption(
            option="[lostwax]api_ca_file",
            problem=f"must name a PEM file, but the conductor cannot read {ca_file}",
        )
    return Endpoint(url=urls[0], token=token, other_urls=tuple(urls[1:]), ca_file=ca_file)


def wire_address() -> str:
    """Return the image service's block endpoints as the boot media list them."""
    return ", ".join(wire_addresses())


def wire_addresses() -> list[str]:
    """Return the block endpoint of each replica, once, as ``address:port``."""
    values = (CONF.lostwax.wire_address or "").replace(",", " ").split() or [""]
    addresses = list(dict.fromkeys(map(_wire_address, values)))
    if len(addresses) > MAX_WIRE_ADDRESSES:
        raise BadOption(
            option="[lostwax]wire_address",
            problem=f"has {len(addresses)} addresses, but a node takes {MAX_WIRE_ADDRESSES}",
        )
    return addresses


def _wire_address(value: str) -> str:
    host, colon, port = value.partition(":")
    try:
        address = IPv4Address(host)
        number = int(port) if colon else DEFAULT_WIRE_PORT
        usable = not (address.is_unspecified or address.is_multicast) and 0 < number < 2**16
    except ValueError:
        usable = False
    if not usable:
        raise BadOption(
            option="[lostwax]wire_address",
            problem=f"is {value!r}, but must be the IPv4 address (not the name) and port at "
            f"which nodes reach the image service, such as 192.0.2.1:{DEFAULT_WIRE_PORT}",
        )
    return f"{address}:{number}"


def hypervisor() -> Path:
    """Return the path of a readable ``lostwax.efi``."""
    path = Path(CONF.lostwax.hypervisor_path)
    if not (path.is_file() and os.access(path, os.R_OK)):
        raise BadOption(
            option="[lostwax]hypervisor_path",
            problem=f"must name lostwax.efi, but the conductor cannot read {path}",
        )
    return path
