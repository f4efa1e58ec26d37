import random
import re
import subprocess
from ipaddress import IPv4Address, IPv4Interface

import pytest

from lostwax_ironic import iso
from lostwax_ironic.client import Credentials
from lostwax_ironic.errors import MediaFailed
from lostwax_ironic.management_nic import ManagementNic

COMMON = "version = 1\ndeployment = d\nkey = k\nservice = 192.0.2.1:7470\nmac = m\n"


def run(*command):
    return subprocess.run(command, check=True, capture_output=True).stdout


@pytest.mark.parametrize(
    ("nic", "rest"),
    [
        (ManagementNic("m"), "address = dhcp\n"),
        (ManagementNic("m", vlan=7, mtu=9000), "address = dhcp\nvlan = 7\nmtu = 9000\n"),
        (
            ManagementNic("m", IPv4Interface("192.0.2.11/24"), IPv4Address("192.0.2.1")),
            "address = 192.0.2.11/24\ngateway = 192.0.2.1\n",
        ),
    ],
)
def test_config(nic, rest):
    assert iso.config(Credentials("d", "k"), "192.0.2.1:7470", nic) == COMMON + rest


@pytest.mark.parametrize("size", [1, (1 << 20) - 1, 20 << 20])
def test_the_uefi_boot_image_holds_hypervisor_and_config(tmp_path, size):
    hypervisor, disc = tmp_path / "lostwax.efi", tmp_path / "boot.iso"
    hypervisor.write_bytes(random.Random(size).randbytes(size))
    disc.write_bytes(iso.build(hypervisor, "key = k\n"))

    catalog = run("xorriso", "-indev", disc, "-report_el_torito", "plain").decode()
    entry = re.search(r"boot img :\s+1\s+UEFI\s+y\s+none.*\s(\d+)\s+(\d+)\n", catalog)
    sectors, block = map(int, entry.groups())
    assert sectors * 512 > size
    fat = f"{disc}@@{block * 2048}"
    assert run("mtype", "-i", fat, "::EFI/BOOT/BOOTX64.EFI") == hypervisor.read_bytes()
    assert run("mtype", "-i", fat, "::EFI/BOOT/LOSTWAX.CFG") == b"key = k\n"


def test_a_failure_names_its_cause_and_leaves_no_key_behind(tmp_path, configure, monkeypatch):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    configure(None, tempdir=str(scratch))
    monkeypatch.setenv("PATH", str(scratch))

    with pytest.raises(MediaFailed, match="mformat"):
        iso.build(tmp_path / "lostwax.efi", "key = k\n")
    assert not list(scratch.iterdir())
