"""The emulator's options for a node's chipset, CPUs and firmware, as its setup has them."""

from lostwax_lab.errors import LabError
from lostwax_lab.machine import bios, firmware
from lostwax_lab.machine.hardware import Hardware
from lostwax_lab.machine.spec import NodeSpec
from lostwax_lab.machine.storage import Options

_FIRMWARE_DATE = "01/01/2024"
"""Linux trusts firmware without a date less."""
_WITH_SMM = [
    # Only SMM may write the variables.
    ("-global", "driver=cfi.pflash01,property=secure,value=on"),
    # OVMF's SMM build for X64 cannot resume from S3, and refuses to start where that is offered.
    ("-global", "ICH9-LPC.disable_s3=1"),
]


def check(hardware: Hardware) -> None:
    if hardware.chipset != "q35":
        for wanted, part in ((hardware.iommu, "IOMMU"), (hardware.secure_boot, "Secure Boot")):
            if wanted:
                raise LabError(f"QEMU's chipset with IDE takes no {part}. Use ahci or nvme.")


def _text(value: object) -> str:
    return str(value).replace(",", ",,")


def _memory(spec: NodeSpec) -> Options:
    size = f"{spec.hardware.memory_mib * 1024 + spec.hardware.extra_memory_kib}K"
    if not spec.initial_memory.exists():
        return [("-m", size)]
    # The mapping is private, so every power-on finds the file as it was.
    backend = f"id=ram,size={size},mem-path={spec.initial_memory.name},share=off"
    return [("-object", f"memory-backend-file,{backend}"), ("-machine", "memory-backend=ram")]


def options(spec: NodeSpec) -> Options:
    hardware, setup = spec.hardware, bios.load(spec)
    hpet = ",hpet=off" if setup[bios.HPET.name] == bios.DISABLED else ""
    svm = ",-svm,-npt" if setup[bios.SVM.name] == bios.DISABLED else ""
    smm = ",smm=on" if hardware.secure_boot else ""
    code = "snapshot=on" if hardware.writable_flash else "readonly=on"
    version = _text(firmware.version(spec))
    return [
        ("-machine", hardware.chipset + hpet + smm),
        ("-cpu", hardware.cpu_model + svm),
        ("-smp", str(hardware.cpus)),
        *_memory(spec),
        *(_WITH_SMM if hardware.secure_boot else []),
        ("-drive", f"if=pflash,format=raw,{code},file={_text(firmware.code(spec))}"),
        ("-drive", f"if=pflash,format=raw,file={spec.firmware_vars.name}"),
        ("-smbios", f"type=0,vendor=EDK II,version={version},date={_FIRMWARE_DATE},uefi=on"),
        ("-smbios", f"type=1,serial={spec.serial}"),
        ("-smbios", f"type=3,asset={_text(setup[bios.ASSET_TAG.name])}"),
    ]
