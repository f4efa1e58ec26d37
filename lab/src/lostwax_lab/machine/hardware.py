"""What a node is made of."""

from dataclasses import dataclass
from typing import Any, Self

MIB = 1 << 20
GIB = 1 << 30

EPYC = "EPYC,+svm,+npt"

BOCHS_CPUS = {"intel": "corei7_haswell_4770", "amd": "ryzen"}
EMULATORS = ("qemu", "bochs")

CONTROLLERS = ("ahci", "nvme", "ide")
NICS = ("e1000", "e1000e", "igb", "rtl8139", "virtio-net")
TENANT_NICS = ("virtio-net", "e1000", "e1000e", "rtl8139")
IOMMUS = ("amd", "intel")


@dataclass(frozen=True)
class Disk:
    size: int
    controller: str = "ahci"
    """The disks of one kind share a controller. On NVMe they are its namespaces."""
    sector_bytes: int = 512


@dataclass(frozen=True)
class Hardware:
    """Any other controller (a SCSI one) or NIC goes by QEMU's name for it."""

    cpus: int = 2
    cpu_model: str = EPYC
    memory_mib: int = 1024
    controller: str = "ahci"
    disk_bytes: int = 4 * GIB
    nic: str = "e1000e"
    tenant_nic: str = "virtio-net"
    """An instance can be migrated live with any of `TENANT_NICS` but this one."""
    sector_bytes: int = 512
    iommu: str | None = None
    display: bool = False
    """A frame buffer that nobody looks at, for guests that need one."""
    writable_flash: bool = False
    """The firmware's code can be written, as if nothing locked it. A power-off undoes that."""
    dma_engine: bool = False
    """QEMU's `edu` device, which copies memory as a few register writes tell it to."""
    extra_memory_kib: int = 0
    """On top of `memory_mib`, in multiples of 8."""

    disks_before: tuple[Disk, ...] = ()
    """Other disks, which take their places on the controllers ahead of the root disk."""
    disks_after: tuple[Disk, ...] = ()

    write_cache: bool = True
    discard: bool = True
    """Whether TRIM and deallocation really drop the data."""
    disk_bytes_per_second: int | None = None
    disk_commands_per_second: int | None = None
    faulty_disk: bool = False
    """The root disk loses unflushed writes with the power, and obeys `DiskFaults`. It is slower."""

    bonded: bool = False
    """A second tenant NIC, enrolled with the first as a port group."""

    secure_boot: bool = False
    """Firmware with SMM, and with Secure Boot on under Microsoft's and Debian's keys."""
    network_boot: bool = False
    """PXE and UEFI HTTP boot on the management NIC."""
    bmc_login: bool = False
    bmc_quirks: tuple[str, ...] = ()
    """Those that the BMC starts with."""

    emulator: str = "qemu"
    x2apic: bool = False
    """The APICs are in that mode when the firmware starts, as on a large server."""

    @classmethod
    def on_bochs(cls, cpu_vendor: str = "intel", **changes: Any) -> Self:
        """Bochs has just one disk controller and one NIC that Lostwax drives."""
        devices = {"controller": "ide", "nic": "e1000", "tenant_nic": "e1000"}
        return cls(
            **{"emulator": "bochs", "cpu_model": BOCHS_CPUS[cpu_vendor], **devices, **changes}
        )

    @property
    def is_bochs(self) -> bool:
        return self.emulator == "bochs"

    @property
    def cpu_vendor(self) -> str:
        return "intel" if self.is_bochs and self.cpu_model != BOCHS_CPUS["amd"] else "amd"

    @property
    def disks(self) -> tuple[Disk, ...]:
        root = Disk(self.disk_bytes, self.controller, self.sector_bytes)
        return (*self.disks_before, root, *self.disks_after)

    @property
    def migratable(self) -> bool:
        return self.tenant_nic != "virtio-net"

    @property
    def chipset(self) -> str:
        """QEMU's name. Linux finds IDE disks only on the older one, whose own controller it is."""
        return "pc" if any(disk.controller == "ide" for disk in self.disks) else "q35"

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        others: dict[str, Any] = {
            side: tuple(Disk(**disk) for disk in saved.get(side, ()))
            for side in ("disks_before", "disks_after")
        }
        others["bmc_quirks"] = tuple(saved.get("bmc_quirks", ()))
        return cls(**saved | others)
