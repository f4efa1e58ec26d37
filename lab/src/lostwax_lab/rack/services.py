"""The rack's services: their configuration and their command lines."""

import os
import secrets
import sys
from configparser import ConfigParser

from lostwax_lab import host, paths
from lostwax_lab.paths import StateDir
from lostwax_lab.rack import network

CONTACT_TIMEOUT = 90
"""Seconds from power-on in which Ironic must hear from the hypervisor."""

BOOT_TIMEOUT = 600

SECOND_REPLICA = "images-2"
"""It runs only when it is asked for."""

_REPLICAS = {
    "images": (network.IMAGES_PORT, network.WIRE_ADDRESS),
    SECOND_REPLICA: (network.SECOND_IMAGES_PORT, network.SECOND_WIRE_ADDRESS),
}


def _ironic_settings(state: StateDir, replicas: int) -> dict[str, dict[str, object]]:
    """Relative paths are in the run folder, where every service starts."""
    ports, wire_addresses = zip(*list(_REPLICAS.values())[:replicas], strict=True)
    interfaces = {
        "bios": "no-bios",
        "boot": "lostwax",
        "deploy": "lostwax",
        "inspect": "no-inspect",
        "management": "redfish",
        "network": "noop",
        "power": "redfish",
        "raid": "no-raid",
        "storage": "noop",
        "vendor": "no-vendor",
    }
    return {
        "DEFAULT": {
            "auth_strategy": "noauth",
            "rpc_transport": "none",
            "host": "lab",
            "my_ip": network.LOOPBACK,
            "state_path": ".",
            "tempdir": state.run / "tmp",
            "enabled_hardware_types": "lostwax",
            **{f"enabled_{kind}_interfaces": name for kind, name in interfaces.items()},
        },
        "api": {"host_ip": network.LOOPBACK, "port": network.IRONIC_PORT},
        "conductor": {
            # Cleaning boots Ironic's agent, which the lab does not have.
            "automated_clean": False,
            "enable_mdns": False,
            # A user may power a node from its BMC or from inside the guest.
            "force_power_state_during_sync": False,
            # With a history, the next power sync erases a failed node's last_error.
            "node_history": False,
        },
        "database": {"connection": "sqlite:///ironic.sqlite", "sqlite_synchronous": False},
        "deploy": {"http_root": state.http_root, "http_url": network.url(network.FILES_PORT)},
        "dhcp": {"dhcp_provider": "none"},
        "oslo_concurrency": {"lock_path": "."},
        "redfish": {"use_swift": False},
        "service_catalog": {"endpoint_override": network.url(network.IRONIC_PORT)},
        "lostwax": {
            "api_url": ",".join(map(network.url, ports)),
            "api_token": state.token.read_text(),
            "wire_address": ",".join(wire_addresses),
            "hypervisor_path": paths.hypervisor(),
            "contact_timeout": CONTACT_TIMEOUT,
            "boot_timeout": BOOT_TIMEOUT,
            "poll_interval": 2,
        },
    }


def configure(state: StateDir) -> None:
    """Write the secrets and the configuration of one run."""
    (state.run / "tmp").mkdir()
    state.http_root.mkdir()
    state.token.touch(mode=0o600)
    state.token.write_text(secrets.token_hex(32))
    host.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", state.ssh_key)
    configure_ironic(state, replicas=1)


def configure_ironic(state: StateDir, replicas: int) -> None:
    config = ConfigParser(interpolation=None)
    for section, options in _ironic_settings(state, replicas).items():
        config[section] = {name: str(value) for name, value in options.items()}
    with (state.run / "ironic.conf").open("w") as file:
        config.write(file)


def environment(state: StateDir) -> dict[str, str]:
    """Ours, less the proxies, which nothing in the lab could reach."""
    kept = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    return kept | {"TMPDIR": str(state.run / "tmp"), "PYTHONUNBUFFERED": "1", "NO_COLOR": "1"}


def _ironic_program(state: StateDir, module: str) -> list[str]:
    launch = f"from ironic.command.{module} import main; main()"
    return [sys.executable, "-c", launch, "--config-file", str(state.run / "ironic.conf")]


def schema_command(state: StateDir) -> list[str]:
    return [*_ironic_program(state, "dbsync"), "create_schema"]


def _image_service(state: StateDir, port: int, wire_address: str) -> list[str]:
    return [
        *(str(paths.image_service()), "--store", str(state.store), "serve"),
        *("--http", f"{network.LOOPBACK}:{port}"),
        *("--wire", wire_address),
        *("--multicast", network.multicast_groups(wire_address)),
        *("--token-file", str(state.token)),
    ]


def commands(state: StateDir) -> dict[str, list[str]]:
    first_lease, last_lease = network.MANAGEMENT.leased_range
    return {
        **{name: _image_service(state, *where) for name, where in _REPLICAS.items()},
        "bmc": [sys.executable, "-m", "lostwax_lab.bmc", str(state.root)],
        "files": [
            *(sys.executable, "-m", "http.server", str(network.FILES_PORT)),
            *("--bind", network.LOOPBACK, "--directory", str(state.http_root)),
        ],
        "dhcp": [
            *(host.program("dnsmasq"), "--no-daemon", "--conf-file=/dev/null", "--port=0"),
            *("--no-ping", "--no-resolv", "--no-hosts", "--dhcp-option=option:router"),
            f"--interface={network.MANAGEMENT.name}",
            f"--dhcp-range={first_lease},{last_lease}",
            f"--dhcp-leasefile={state.run / 'leases'}",
        ],
        "ironic": _ironic_program(state, "singleprocess"),
    }
