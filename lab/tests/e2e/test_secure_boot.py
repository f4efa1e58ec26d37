"""Secure Boot, enforced by the node's real firmware, with the steps of the operator's guide."""

import pytest

from lostwax_lab import host, paths
from lostwax_lab.errors import DeployError
from lostwax_lab.instance import BOOT_TIMEOUT, Instance
from lostwax_lab.machine.hardware import Hardware

pytestmark = pytest.mark.full

SECURE_BOOT = "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
PROBE = "/sys/firmware/efi/efivars/Probe-4c570000-0000-4000-8000-000000000000"


@pytest.fixture(scope="module")
def debian_signed(built_guests):
    return built_guests["debian-signed"]


@pytest.fixture(scope="module")
def certificate(lab, tmp_path_factory):
    """Of the operator's key, which has signed the hypervisor that Ironic now uses."""
    folder = tmp_path_factory.mktemp("operator")
    key, pem, signed = (folder / name for name in ("key", "pem", "lostwax.efi"))
    request = ("req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=Operator")
    host.run("openssl", *request, "-keyout", key, "-out", pem)
    host.run("sbsign", "--key", key, "--cert", pem, "--output", signed, paths.hypervisor())
    with lab.ironic_settings({"lostwax": {"hypervisor_path": signed}}):
        yield pem.read_text()


def test_an_untrusted_hypervisor_fails_before_power_on(rack, certificate, small):
    node = rack("untrusting", Hardware(secure_boot=True))
    with pytest.raises(DeployError, match="CN=Operator, which the firmware does not trust"):
        Instance.deploy(node, small).wait_until_active()
    assert not node.spec.power_on_stamp.exists()


def test_an_unsigned_image_is_named_as_the_cause(rack, certificate, small):
    node = rack("unsigned", Hardware(secure_boot=True, cpus=1))
    node.bmc.enroll(certificate)
    with pytest.raises(DeployError, match="the firmware refuses the image's boot loader"):
        Instance.deploy(node, small).wait_until_active()


def test_a_signed_hypervisor_boots_debian_through_shim(rack, certificate, debian_signed):
    hardware = Hardware(secure_boot=True, disk_bytes=debian_signed.roomy_disk_bytes)
    node = rack("trusting", hardware)
    node.bmc.enroll(certificate)
    node.bmc.set_secure_boot(False)
    instance = Instance.deploy(
        node, debian_signed, background_copy=False, capabilities={"secure_boot": "true"}
    )
    instance.wait_for_login()
    instance.wait_for_ssh()
    assert node.virtualized() == [True, True]
    assert instance.run(f"od -An -tu1 -j4 {SECURE_BOOT}") == "1"
    assert "[integrity]" in instance.run("cat /sys/kernel/security/lockdown")
    # This firmware keeps its variables in SMM, which every CPU now enters from under SVM.
    instance.run(rf"printf '\7\0\0\0x' | sudo tee {PROBE} > /dev/null")

    # Shim's fallback has made a boot entry for the half-filled disk by now.
    console = node.console.from_now()
    instance.run("sudo systemd-run --on-active=1 systemctl reboot")
    console.wait_for("login:", BOOT_TIMEOUT)
    instance.wait_for_ssh()
    assert node.virtualized() == [True, True]

    instance.set_background_copy(True)
    instance.wait_until_left()
    instance.run(f"sudo chattr -i {PROBE}; sudo rm {PROBE}")
    node.undeploy()
    assert not node.bmc.secure_boot()["SecureBootEnable"]
