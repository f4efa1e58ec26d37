"""Redfish's boot source override."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Self

from lostwax_lab.machine.storage import CDROM, DISK


class Target(StrEnum):
    NONE = "None"
    CD = "Cd"
    HDD = "Hdd"


class Enabled(StrEnum):
    DISABLED = "Disabled"
    ONCE = "Once"
    CONTINUOUS = "Continuous"


@dataclass(frozen=True)
class Override:
    target: Target = Target.NONE
    enabled: Enabled = Enabled.DISABLED

    @property
    def order(self) -> tuple[str, ...]:
        """The devices that the firmware tries. As on a server, it falls through to the disk."""
        from_cd = self.target is Target.CD and self.enabled is not Enabled.DISABLED
        return (CDROM, DISK) if from_cd else (DISK,)

    def after_boot(self) -> "Override":
        return Override() if self.enabled is Enabled.ONCE else self

    def patched(self, boot: dict[str, Any]) -> Self:
        """Apply a PATCH's `Boot` object. Raises ValueError for what the node cannot do."""
        if (mode := boot.get("BootSourceOverrideMode", "UEFI")) != "UEFI":
            raise ValueError(f"{mode!r} is not a valid boot mode: the firmware is UEFI only")
        return replace(
            self,
            target=Target(boot.get("BootSourceOverrideTarget", self.target)),
            enabled=Enabled(boot.get("BootSourceOverrideEnabled", self.enabled)),
        )

    def as_redfish(self) -> dict[str, object]:
        return {
            "BootSourceOverrideEnabled": self.enabled,
            "BootSourceOverrideEnabled@Redfish.AllowableValues": list(Enabled),
            "BootSourceOverrideTarget": self.target,
            "BootSourceOverrideTarget@Redfish.AllowableValues": list(Target),
            "BootSourceOverrideMode": "UEFI",
        }
