"""Make the boot media: an El Torito ISO whose FAT image holds the hypervisor and its config."""

import io
import shutil
import tempfile
from pathlib import Path

import pycdlib
from ironic.common import utils
from ironic.conf import CONF
from oslo_concurrency import processutils

from lostwax_ironic.client import Credentials
from lostwax_ironic.errors import MediaFailed
from lostwax_ironic.management_nic import ManagementNic

_PROGRAMS = ("mformat", "mcopy")
_MIB = 1 << 20
# 64 heads of 32 sectors make a cylinder of one MiB.
_MIB_CYLINDERS = ("-h", "64", "-s", "32")


def missing_program() -> str | None:
    """Return the name of a program that ``build`` needs and the conductor lacks."""
    return next((program for program in _PROGRAMS if not shutil.which(program)), None)


def config(credentials: Credentials, service: str, nic: ManagementNic) -> str:
    """Return the text of ``LOSTWAX.CFG``."""
    settings = {
        "version": 1,
        "deployment": credentials.deployment,
        "key": credentials.key,
        "service": service,
        "mac": nic.mac,
        "address": nic.address or "dhcp",
        "gateway": nic.gateway,
        "vlan": nic.vlan,
        "mtu": nic.mtu,
    }
    return "".join(f"{name} = {value}\n" for name, value in settings.items() if value is not None)


def build(hypervisor: Path, config_text: str) -> bytes:
    """Return a UEFI-bootable ISO."""
    try:
        fat = _fat_image(hypervisor, config_text)
    except processutils.ProcessExecutionError as error:
        raise MediaFailed(action="make", reason=str(error.stderr).strip()) from error
    except OSError as error:
        raise MediaFailed(action="make", reason=error) from error

    disc = pycdlib.PyCdlib()
    disc.new(vol_ident="LOSTWAX")
    disc.add_fp(io.BytesIO(fat), len(fat), "/ESP.IMG;1")
    disc.add_eltorito("/ESP.IMG;1", platform_id=0xEF, efi=True)
    output = io.BytesIO()
    disc.write_fp(output)
    disc.close()
    return output.getvalue()


def _fat_image(hypervisor: Path, config_text: str) -> bytes:
    # Only its owner can enter the folder, and the key is on no command line.
    with tempfile.TemporaryDirectory(prefix="lostwax-", dir=CONF.tempdir) as folder:
        root = Path(folder)
        boot = root / "EFI" / "BOOT"
        boot.mkdir(parents=True)
        shutil.copyfile(hypervisor, boot / "BOOTX64.EFI")
        (boot / "LOSTWAX.CFG").write_text(config_text, encoding="ascii")

        size_mib = hypervisor.stat().st_size // _MIB + 2
        image = ("-i", "esp.img")
        utils.execute("mformat", *image, "-C", "-t", size_mib, *_MIB_CYLINDERS, "::", cwd=folder)
        utils.execute("mcopy", *image, "-s", "EFI", "::", cwd=folder)
        return (root / "esp.img").read_bytes()
