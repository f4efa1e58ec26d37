"""The settings and the command line of the rack's Ironic."""

import json
import subprocess
import sys
from collections.abc import Mapping
from configparser import ConfigParser
from importlib.metadata import entry_points
from pathlib import Path

from lostwax_lab import network, paths
from lostwax_lab.errors import LabError
from lostwax_lab.paths import StateDir
from lostwax_lab.rack import pxe

CONTACT_TIMEOUT = 90
"""Seconds from power-on in which Ironic must hear from the hypervisor."""

BOOT_TIMEOUT = 600

Settings = Mapping[str, Mapping[str, object]]
"""Options by section. Laid over others, the value None leaves an option at Ironic's default."""

_STOCK_TYPES = ("redfish", "fake-hardware")
_STOCK_INTERFACES = {
    "bios": ("no-bios", "redfish"),
    "boot": ("redfish-virtual-media", "redfish-https", "ipxe", "fake"),
    "deploy": ("direct", "autodetect", "fake"),
    "firmware": ("no-firmware", "redfish"),
    "inspect": ("no-inspect", "redfish", "agent"),
    "management": ("redfish", "fake"),
    "network": ("noop", "flat", "neutron"),
    "power": ("redfish", "fake"),
    "raid": ("no-raid", "redfish", "agent"),
    "rescue": ("no-rescue", "agent"),
    "storage": ("noop",),
    "vendor": ("no-vendor", "redfish"),
}
_ON_REQUEST = ("bios", "firmware", "inspect", "network", "raid")
"""A node that names no interface of these kinds gets the first above, which does nothing."""


def _ours(group: str) -> list[str]:
    return sorted(name for name in entry_points(group=group).names if name.startswith("lostwax"))


def _enabled(kind: str) -> str:
    return ",".join([*_ours(f"ironic.hardware.interfaces.{kind}"), *_STOCK_INTERFACES[kind]])


def _own_settings(state: StateDir) -> Settings:
    """Relative paths are in the run folder, where every service starts."""
    return {
        "DEFAULT": {
            "auth_strategy": "noauth",
            "rpc_transport": "none",
            "notification_level": "info",
            "host": "lab",
            "my_ip": network.MANAGEMENT.rack_address,
            "state_path": ".",
            "tempdir": state.run / "tmp",
            "enabled_hardware_types": ",".join([*_ours("ironic.hardware.types"), *_STOCK_TYPES]),
            **{f"enabled_{kind}_interfaces": _enabled(kind) for kind in _STOCK_INTERFACES},
            **{f"default_{kind}_interface": _STOCK_INTERFACES[kind][0] for kind in _ON_REQUEST},
            "autodetect_deploy_interfaces": "lostwax,direct",
            "grub_config_path": "EFI/debian/grub.cfg",
        },
        "agent": {"deploy_logs_local_path": state.logs / "agent"},
        "api": {"host_ip": network.EVERY_ADDRESS, "port": network.IRONIC_PORT},
        "conductor": {
            # Cleaning boots Ironic's agent, which takes minutes.
            "automated_clean": False,
            "enable_mdns": False,
            "permitted_image_formats": "raw,gpt,iso,qcow2,vmdk,vhd,vhdx",
            # A user may power a node from its BMC or from inside the guest.
            "force_power_state_during_sync": False,
            # With a history, the next power sync erases a failed node's last_error.
            "node_history": False,
        },
        "database": {"connection": "sqlite:///ironic.sqlite", "sqlite_synchronous": False},
        "deploy": {
            "http_root": state.http_root,
            "http_url": network.rack_url(network.FILES_PORT),
            "iso_master_path": state.run / "iso-cache",
        },
        "dhcp": {"dhcp_provider": "none"},
        "dnsmasq": {
            "dhcp_hostsdir": pxe.HOSTS,
            "dhcp_optsdir": pxe.OPTIONS,
            "dhcp_leasefile": "leases",
        },
        "oslo_concurrency": {"lock_path": "."},
        "oslo_messaging_notifications": {"driver": "log"},
        "pxe": {
            "images_path": state.run / "node-images",
            "instance_master_path": state.run / "image-cache",
            "tftp_root": state.run / pxe.TFTP_ROOT,
            "tftp_master_path": state.run / "tftp-cache",
        },
        "redfish": {
            "use_swift": False,
            # Ironic's own intervals would add minutes to an update that takes one reset.
            "firmware_update_status_interval": 5,
            "firmware_update_validation_interval": 1,
            "raid_config_status_interval": 5,
        },
        "service_catalog": {"endpoint_override": network.rack_url(network.IRONIC_PORT)},
        "lostwax": {
            "api_url": network.url(network.IMAGES_PORT),
            "api_token": state.token.read_text(),
            "wire_address": network.WIRE_ADDRESS,
            "hypervisor_path": paths.hypervisor(),
            "contact_timeout": CONTACT_TIMEOUT,
            "boot_timeout": BOOT_TIMEOUT,
            "poll_interval": 2,
            "resident_poll_interval": 2,
            "status_interval": 3,
        },
    }


def merged(*layers: Settings) -> Settings:
    """Later layers win."""
    result: dict[str, dict[str, object]] = {}
    for layer in layers:
        for section, options in layer.items():
            result.setdefault(section, {}).update(options)
    return result


def changes(state: StateDir) -> Settings:
    """What lies over the lab's own settings."""
    file = state.run / "ironic-changes.json"
    settings: Settings = json.loads(file.read_text()) if file.exists() else {}
    return settings


def set_changes(state: StateDir, settings: Settings) -> None:
    """They count from the next `configure`."""
    (state.run / "ironic-changes.json").write_text(json.dumps(settings, default=str))


def config_file(state: StateDir, name: str = "ironic") -> Path:
    return state.run / f"{name}.conf"


def configure(state: StateDir, name: str = "ironic", settings: Settings | None = None) -> None:
    """Write the configuration of the process `name`, with `settings` for it alone on top."""
    layers = (_own_settings(state), changes(state), settings or {})
    write_settings(config_file(state, name), merged(*layers))


def write_settings(path: Path, settings: Settings) -> None:
    """Write a file for oslo.config."""
    config = ConfigParser(interpolation=None)
    for section, options in settings.items():
        config[section] = {key: str(value) for key, value in options.items() if value is not None}
    with path.open("w") as file:
        config.write(file)


def command(state: StateDir, program: str, name: str = "ironic") -> list[str]:
    """`program` is a module of `ironic.command`."""
    launch = f"from ironic.command.{program} import main; main()"
    return [sys.executable, "-c", launch, "--config-file", str(config_file(state, name))]


def create_schema(state: StateDir, name: str = "ironic") -> None:
    """Fill the empty database of the process `name`, which must be configured."""
    words = [*command(state, "dbsync", name), "create_schema"]
    made = subprocess.run(words, cwd=state.run, capture_output=True, text=True, check=False)
    if made.returncode:
        raise LabError(f"Cannot make Ironic's database: {made.stderr}")
