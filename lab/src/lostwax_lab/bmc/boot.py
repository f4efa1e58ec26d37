"""Redfish's boot source override."""

import re
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Self

from lostwax_lab.machine.storage import CDROM, DISK

_URI = re.compile(r"https?://[!-~]{1,1000}")


class Target(StrEnum):
    NONE = "None"
    CD = "Cd"
    HDD = "Hdd"
    PXE = "Pxe"
    HTTP = "UefiHttp"


class Enabled(StrEnum):
    DISABLED = "Disabled"
    ONCE = "Once"
    CONTINUOUS = "Continuous"


def _targets(network_boot: bool) -> list[Target]:
    return list(Target) if network_boot else [Target.NONE, Target.CD, Target.HDD]


@dataclass(frozen=True)
class Override:
    target: Target = Target.NONE
    enabled: Enabled = Enabled.DISABLED
    http_uri: str | None = None

    @property
    def from_network(self) -> bool:
        return self.target in (Target.PXE, Target.HTTP) and self.enabled is not Enabled.DISABLED

    @property
    def order(self) -> tuple[str, ...]:
        """The devices that the firmware tries. As on a server, it falls through to the disk.

        With none, it follows its own variables, where the option for the network is.
        """
        if self.from_network:
            return ()
        from_cd = self.target is Target.CD and self.enabled is not Enabled.DISABLED
        return (CDROM, DISK) if from_cd else (DISK,)

    def after_boot(self) -> "Override":
        return Override(http_uri=self.http_uri) if self.enabled is Enabled.ONCE else self

    def patched(self, boot: dict[str, Any], network_boot: bool = False) -> Self:
        """Apply a PATCH's `Boot` object. Raises ValueError for what the node cannot do."""
        if (mode := boot.get("BootSourceOverrideMode", "UEFI")) != "UEFI":
            raise ValueError(f"{mode!r} is not a valid boot mode: the firmware is UEFI only")
        target = Target(boot.get("BootSourceOverrideTarget", self.target))
        if target not in _targets(network_boot):
            raise ValueError(f"{target} needs a node that was racked with network boot")
        uri = boot.get("HttpBootUri", self.http_uri) or None
        if uri and not (isinstance(uri, str) and _URI.fullmatch(uri)):
            raise ValueError("HttpBootUri must be an http or https URL of up to 1000 characters")
        enabled = Enabled(boot.get("BootSourceOverrideEnabled", self.enabled))
        return replace(self, target=target, enabled=enabled, http_uri=uri)

    def as_redfish(self, network_boot: bool = False) -> dict[str, object]:
        return {
            "BootSourceOverrideEnabled": self.enabled,
            "BootSourceOverrideEnabled@Redfish.AllowableValues": list(Enabled),
            "BootSourceOverrideTarget": self.target,
            "BootSourceOverrideTarget@Redfish.AllowableValues": _targets(network_boot),
            "BootSourceOverrideMode": "UEFI",
            **({"HttpBootUri": self.http_uri} if network_boot else {}),
        }
