"""A base server's Redfish API."""

import json
import ssl
from pathlib import Path

from websockets.sync.client import ClientConnection, connect

from lostwax_lab.boards.spec import BaseSpec
from lostwax_lab.clients.http import Client, Json
from lostwax_lab.clients.redfish import System, authorization

SYSTEMS = "/redfish/v1/Systems"
VOLUMES = "/redfish/v1/Storage/pool/Volumes"


def _link(path: str | None) -> Json | None:
    return {"@odata.id": path} if path else None


class BaseApi(Client):
    def __init__(self, base: BaseSpec) -> None:
        headers = authorization(base.login)
        super().__init__(f"The base {base.name}", base.url, headers, certificate=base.certificate)
        self._base = base

    def volumes(self) -> list[str]:
        """Here and below, a volume goes by its path."""
        return [member["@odata.id"] for member in self.get(VOLUMES)["Members"]]

    def websocket(self, path: str) -> ClientConnection:
        return connect(
            f"wss://{self._base.address}{path}",
            ssl=ssl.create_default_context(cafile=self._base.certificate),
            additional_headers=self._headers,
            proxy=None,
            # On a crowded host, a late answer does not mean that the base is gone.
            open_timeout=120,
            ping_interval=None,
        )


class SlotApi(BaseApi, System):
    def __init__(self, base: BaseSpec, slot: str) -> None:
        super().__init__(base)
        self.path = f"{SYSTEMS}/{slot}"
        self._nic = f"{self.path}/EthernetInterfaces/nic"

    def system(self) -> Json:
        return self.get(self.path)

    def set_override(self, target: str, enabled: str) -> None:
        boot = {"BootSourceOverrideTarget": target, "BootSourceOverrideEnabled": enabled}
        self.request("PATCH", self.path, {"Boot": boot})

    def nic(self) -> Json:
        return self.get(self._nic)

    def set_mac(self, mac: str) -> None:
        self.request("PATCH", self._nic, {"MACAddress": mac})

    def volume(self) -> str | None:
        link = self.system()["Oem"]["Lostwax"]["Volume"]
        return str(link["@odata.id"]) if link else None

    def create_volume(self, boot_config: str | None = None) -> str:
        """Attached to this slot. With the text of a LOSTWAX.CFG, the image service fills it."""
        oem = {"System": _link(self.path)} | ({"BootConfig": boot_config} if boot_config else {})
        return str(self.request("POST", VOLUMES, {"Oem": {"Lostwax": oem}}).json()["@odata.id"])

    def attach(self, volume: str | None) -> None:
        self.request("PATCH", self.path, {"Oem": {"Lostwax": {"Volume": _link(volume)}}})

    def set_tables(self, quota_bytes: int | None) -> None:
        """Of the attached volume. None turns the module off."""
        modules = {"tables": {"QuotaBytes": quota_bytes} if quota_bytes else None}
        self.request("PATCH", str(self.volume()), {"Oem": {"Lostwax": {"Modules": modules}}})

    def metrics(self) -> Json:
        return self.get(f"{self.path}/Oem/Lostwax/Metrics")

    def backend(self) -> Json | None:
        """The counters of the back end, while there is one."""
        counters: Json | None = self.metrics()["Backend"]
        return counters

    def replace_backend(self) -> None:
        self.request("POST", f"{self.path}/Actions/Oem/Lostwax.ReplaceBackend", {})

    def update_firmware(self, image: Path) -> None:
        parts = {
            "UpdateParameters": (None, json.dumps({"Targets": [self.path]}), "application/json"),
            "UpdateFile": (image.name, image.read_bytes(), "application/octet-stream"),
        }
        self._send("POST", "/redfish/v1/UpdateService/upload", {}, files=parts)

    def serial_console(self) -> ClientConnection:
        return self.websocket(self.system()["SerialConsole"]["WebSocket"]["ConsoleURI"])

    def graphical_console(self) -> ClientConnection:
        return self.websocket(self.system()["Oem"]["Lostwax"]["GraphicalConsoleURI"])
