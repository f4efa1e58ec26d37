"""The emulator's options for a node's disks, their controllers and its virtual CD."""

from lostwax_lab.errors import LabError
from lostwax_lab.machine import raid
from lostwax_lab.machine.hardware import Hardware
from lostwax_lab.machine.spec import ROOT, Drive, NodeSpec

DISK = "disk"
"""The device that carries the root disk's place in the boot order."""
CDROM = "cdrom"

_VIRTIO = "virtio-blk-pci"
"""Each such disk is its own controller."""
_FIRST_SLOT = 5
_ICH9_AHCI = "00:1f.2"
_SATA_DISKS = 5
"""The sixth port is for the virtual CD."""
_IDE_DISKS = 4

Options = list[tuple[str, str]]


def check(hardware: Hardware) -> None:
    """Refuse disks that the emulator cannot provide."""
    for kind, room in (("ahci", _SATA_DISKS), ("ide", _IDE_DISKS)):
        disks = [disk for disk in hardware.disks if disk.controller == kind]
        if len(disks) > room:
            raise LabError(f"The {kind} controller takes {room} disks, not {len(disks)}.")
        if any(disk.sector_bytes != 512 for disk in disks):
            raise LabError(f"QEMU's disks on {kind} have only 512-byte sectors. Use nvme.")


def _built_in(hardware: Hardware) -> str:
    return "ahci" if hardware.chipset == "q35" else "ide"


def _controller_id(kind: str, hardware: Hardware) -> str:
    if kind == _built_in(hardware):
        return "ide"
    # OVMF cannot read the path that QEMU 7.2 gives a namespace in the boot order.
    return DISK if kind == hardware.controller == "nvme" else f"{kind}-hba"


def _backend(drive: Drive, hardware: Hardware, server: int | None) -> str:
    source = f"file={drive.file.name}"
    if drive.name == ROOT and server is not None:
        source = f"file.driver=nbd,file.server.type=fd,file.server.str={server}"
    limits = {"bps": hardware.disk_bytes_per_second, "iops": hardware.disk_commands_per_second}
    return ",".join(
        [
            f"if=none,id={drive.name},format=raw,{source}",
            f"discard={'unmap' if hardware.discard else 'ignore'}",
            *(f"throttling.{kind}-total={limit}" for kind, limit in limits.items() if limit),
        ]
    )


def _device(drive: Drive, hardware: Hardware) -> str:
    kind, unit = drive.disk.controller, drive.unit
    sector = drive.disk.sector_bytes
    common = (
        f"drive={drive.name},logical_block_size={sector},physical_block_size={sector},"
        f"write-cache={'on' if hardware.write_cache else 'off'}"
    )
    bus = _controller_id(kind, hardware)
    if kind == "nvme":
        return f"nvme-ns,bus={bus},nsid={unit + 1},eui64={drive.wwn},{common}"
    name = DISK if drive.name == ROOT else drive.name
    if kind == _VIRTIO:
        return f"{kind},id={name},serial={drive.serial},{common}"
    common += f",id={name},serial={drive.serial},wwn={drive.wwn}"
    if not hardware.discard:
        common += ",discard_granularity=0"
    if kind == "ahci":
        return f"ide-hd,bus={bus}.{unit},{common}"
    if kind == "ide":
        return f"ide-hd,bus={bus}.{unit // 2},unit={unit % 2},{common}"
    return f"scsi-hd,bus={bus}.0,{common}"


def _controllers(spec: NodeSpec) -> Options:
    """Those that the chipset lacks. There is always AHCI, if only for the virtual CD."""
    serials = {"ahci": ""} | {drive.disk.controller: drive.serial for drive in spec.drives}
    del serials[_built_in(spec.hardware)]
    serials.pop(_VIRTIO, None)
    options = []
    for slot, (kind, serial) in enumerate(serials.items(), _FIRST_SLOT):
        device = f"{kind},id={_controller_id(kind, spec.hardware)},addr={slot}"
        options.append(("-device", f"{device},serial={serial}" if kind == "nvme" else device))
    return options


def _virtual_cd(hardware: Hardware) -> Options:
    """Like a real BMC's it hangs on USB, and not on the disk's controller."""
    if hardware.controller != "ahci":
        # On such a node OVMF often leaves a USB drive out of its boot options.
        port = f"{_controller_id('ahci', hardware)}.{_SATA_DISKS}"
        return [("-device", f"ide-cd,id={CDROM},bus={port}")]
    return [
        ("-device", "qemu-xhci,id=usb,addr=2,p2=1,p3=1"),
        ("-device", "usb-bot,id=media,bus=usb.0"),
        ("-device", f"scsi-cd,id={CDROM},bus=media.0"),
    ]


def virtual_cd_controller(hardware: Hardware) -> str:
    """As Lostwax's lists of devices name it."""
    if hardware.controller == "ahci" or hardware.is_bochs:
        return "usb"
    return _ICH9_AHCI if _built_in(hardware) == "ahci" else f"00:{_FIRST_SLOT:02x}.0"


def options(spec: NodeSpec, server: int | None) -> Options:
    """`server` is a socket to the NBD server of a faulty root disk."""
    hardware, drives = spec.hardware, raid.attached_drives(spec)
    return [
        *_controllers(spec),
        *(("-drive", _backend(drive, hardware, server)) for drive in drives),
        *(("-device", _device(drive, hardware)) for drive in drives),
        *_virtual_cd(hardware),
    ]
