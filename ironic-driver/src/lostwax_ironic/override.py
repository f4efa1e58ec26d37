"""Set a continuous boot override, and believe only what the BMC shows afterwards.

A one-time override will not do: any extra reset uses it up.
"""

from contextlib import suppress
from http import HTTPStatus
from typing import Any

import sushy
from ironic.common import boot_devices
from ironic.conductor.task_manager import TaskManager
from ironic.drivers.modules.redfish import management as redfish_management

from lostwax_ironic import bmc
from lostwax_ironic.conf import CONF
from lostwax_ironic.errors import BootDeviceNotKept

_TARGET = "BootSourceOverrideTarget"
_ENABLED = "BootSourceOverrideEnabled"
_MODE = "BootSourceOverrideMode"
_URI = "HttpBootUri"
_CONTINUOUS = sushy.BootSourceOverrideEnabled.CONTINUOUS
_DEVICES = {
    **{target.value: device for target, device in redfish_management.BOOT_DEVICE_MAP.items()},
    # What sushy asks of Supermicro's BMCs in place of Cd.
    sushy.BootSource.USB_CD.value: boot_devices.CDROM,
}
# How Ironic's management interface is told of a URL, and of an override to repeat at power-on.
_IRONICS_URL = "redfish_uefi_http_url"
_IRONICS_ONE_TIME_DEVICE = "redfish_boot_device"


def always(task: TaskManager, system: bmc.System, device: str, url: str | None = None) -> None:
    """Make the node boot from ``device`` at every start. HTTP boot takes a ``url``."""
    node = task.node
    if _IRONICS_ONE_TIME_DEVICE in node.driver_internal_info:
        node.del_driver_internal_info(_IRONICS_ONE_TIME_DEVICE)
        node.save()

    def is_kept(now: bmc.System) -> bool:
        return _difference(now, device, url) is None

    if is_kept(system):
        return
    with suppress(sushy.exceptions.SushyError):
        _request(system, device, url)
        if is_kept(bmc.system(node)):
            return

    _request_with_workarounds(task, device, url)
    system = bmc.wait(node, is_kept, CONF.lostwax.boot_override_timeout)
    if actual := _difference(system, device, url):
        raise BootDeviceNotKept(device=device, actual=actual)


def clear(system: bmc.System) -> None:
    """Leave the boot order to the firmware again."""
    _patch(system, enabled=sushy.BootSourceOverrideEnabled.DISABLED)


def _request(system: bmc.System, device: str, url: str | None) -> None:
    # Some BMCs refuse a value that they already have.
    enabled = None if _shown(system).get(_ENABLED) == _CONTINUOUS.value else _CONTINUOUS
    _patch(system, redfish_management.BOOT_DEVICE_MAP_REV[device], enabled, url)


def _patch(system: bmc.System, target: Any = None, enabled: Any = None, url: Any = None) -> None:
    try:
        system.set_system_boot_options(target, enabled=enabled, http_boot_uri=url)
    except sushy.exceptions.HTTPError as error:
        if error.status_code != HTTPStatus.PRECONDITION_REQUIRED:
            raise
        # sushy sends no ETag that is only in the body, and none at all after a stale one.
        path = _settings_path(system) or system.path
        current = system._conn.get(path)
        etag = current.headers.get("ETag") or current.json().get("@odata.etag")
        boot = {_TARGET: target and target.value, _ENABLED: enabled and enabled.value, _URI: url}
        given = {name: value for name, value in boot.items() if value}
        system._conn.patch(path, data={"Boot": given}, etag=etag)


def _request_with_workarounds(task: TaskManager, device: str, url: str | None) -> None:
    """Ask through Ironic, which is slower, but knows what some vendors need."""
    if url:
        # It takes the URL out again before it saves the node.
        task.node.set_driver_internal_info(_IRONICS_URL, url)
    try:
        redfish_management.RedfishManagement().set_boot_device(task, device, persistent=True)
    finally:
        task.node.del_driver_internal_info(_IRONICS_URL)


def _difference(system: bmc.System, device: str, url: str | None) -> str | None:
    """Say what the BMC shows, if that is not what was asked for."""
    boot = _shown(system)
    target, enabled = boot.get(_TARGET), boot.get(_ENABLED)
    if target in (None, "None") or enabled not in ("Once", "Continuous"):
        return "no override"
    shown = _DEVICES.get(target, target)
    if enabled == "Once":
        return f"{shown} once"
    if shown != device:
        return f"{shown} at every start"
    if boot.get(_MODE) == sushy.BootSourceOverrideMode.LEGACY.value:
        return "the legacy boot mode"
    if url and boot.get(_URI) != url:
        return f"another {_URI}"
    return None


def _shown(system: bmc.System) -> dict[str, Any]:
    """Return the override of the next start, which some BMCs keep in a settings object."""
    boot = dict(system.json.get("Boot") or {})
    if path := _settings_path(system):
        pending = system._conn.get(path).json().get("Boot") or {}
        boot |= {name: value for name, value in pending.items() if value is not None}
    return boot


def _settings_path(system: bmc.System) -> str | None:
    path: str | None = (
        system.json.get("@Redfish.Settings", {}).get("SettingsObject", {}).get("@odata.id")
    )
    return path
