"""One node's Redfish API, as an operator at the BMC would use it."""

import base64

from lostwax_lab import network
from lostwax_lab.clients.http import Client, Json


def authorization(login: tuple[str, str]) -> dict[str, str]:
    return {"Authorization": f"Basic {base64.b64encode(':'.join(login).encode()).decode()}"}


class System(Client):
    """What a node's BMC and a base server have in common."""

    path: str

    def powered(self) -> bool:
        return bool(self.get(self.path)["PowerState"] == "On")

    def reset(self, kind: str) -> None:
        self.request("POST", f"{self.path}/Actions/ComputerSystem.Reset", {"ResetType": kind})

    def override(self) -> tuple[str, str]:
        boot = self.get(self.path)["Boot"]
        return boot["BootSourceOverrideTarget"], boot["BootSourceOverrideEnabled"]

    def firmware_version(self) -> str:
        return str(self.get(self.path)["BiosVersion"])


class Redfish(System):
    def __init__(self, uuid: str, login: tuple[str, str] | None = None) -> None:
        headers = {"If-Match": "*"} | (authorization(login) if login else {})
        super().__init__("The BMC", network.BMC_PORT, headers)
        self.path = f"/redfish/v1/Systems/{uuid}"
        self._manager = f"/redfish/v1/Managers/{uuid}"

    def set_override(self, target: str, enabled: str, http_uri: str | None = None) -> None:
        boot = {"BootSourceOverrideTarget": target, "BootSourceOverrideEnabled": enabled}
        self.request("PATCH", self.path, {"Boot": boot | {"HttpBootUri": http_uri}})

    def media(self) -> Json:
        drives = self.get(self.path).get("VirtualMedia") or self.get(self._manager)["VirtualMedia"]
        return self.get(self.get(drives["@odata.id"])["Members"][0]["@odata.id"])

    def _move_media(self, action: str, body: Json) -> None:
        self.request("POST", self.media()["Actions"][f"#VirtualMedia.{action}"]["target"], body)

    def insert(self, url: str) -> None:
        self._move_media("InsertMedia", {"Image": url})

    def eject(self) -> None:
        self._move_media("EjectMedia", {})

    def set_mac(self, permanent: str, mac: str) -> None:
        """Give a NIC another address, from the next power-on."""
        self.request("PATCH", f"{self.path}/EthernetInterfaces/{permanent}", {"MACAddress": mac})

    def set_quirks(self, *quirks: str) -> None:
        """Turn these on, and all others off."""
        self.request("PATCH", self._manager, {"Oem": {"Lostwax": {"Quirks": quirks}}})

    def secure_boot(self) -> Json:
        return self.get(f"{self.path}/SecureBoot")

    def set_secure_boot(self, enabled: bool) -> None:
        self.request("PATCH", f"{self.path}/SecureBoot", {"SecureBootEnable": enabled})

    def enroll(self, pem: str, database: str = "db") -> None:
        """Add a certificate to one of Secure Boot's databases."""
        certificates = f"{self.path}/SecureBoot/SecureBootDatabases/{database}/Certificates"
        self.request("POST", certificates, {"CertificateString": pem, "CertificateType": "PEM"})
