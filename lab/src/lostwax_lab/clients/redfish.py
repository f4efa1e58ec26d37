"""One node's Redfish API, as an operator at the BMC would use it."""

from lostwax_lab.clients.http import Client, Json
from lostwax_lab.rack import network


class Redfish(Client):
    def __init__(self, uuid: str) -> None:
        super().__init__("The BMC", network.BMC_PORT)
        self.path = f"/redfish/v1/Systems/{uuid}"
        self._cd = f"{self.path}/VirtualMedia/Cd"

    def powered(self) -> bool:
        return bool(self.get(self.path)["PowerState"] == "On")

    def reset(self, kind: str) -> None:
        self.request("POST", f"{self.path}/Actions/ComputerSystem.Reset", {"ResetType": kind})

    def override(self) -> tuple[str, str]:
        boot = self.get(self.path)["Boot"]
        return boot["BootSourceOverrideTarget"], boot["BootSourceOverrideEnabled"]

    def set_override(self, target: str, enabled: str) -> None:
        boot = {"BootSourceOverrideTarget": target, "BootSourceOverrideEnabled": enabled}
        self.request("PATCH", self.path, {"Boot": boot})

    def media(self) -> Json:
        return self.get(self._cd)

    def insert(self, url: str) -> None:
        self.request("POST", f"{self._cd}/Actions/VirtualMedia.InsertMedia", {"Image": url})

    def eject(self) -> None:
        self.request("POST", f"{self._cd}/Actions/VirtualMedia.EjectMedia", {})
