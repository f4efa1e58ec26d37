import lzma

import pytest

from lostwax_lab.guests import GuestBuildError, modules


def module(depends=""):
    return f"\x7fELF\0license=GPL\0depends={depends}\0".encode()


@pytest.fixture
def kernel(tmp_path):
    folder = tmp_path / "6.1"
    (folder / "kernel").mkdir(parents=True)
    (folder / "modules.builtin").write_text("kernel/drivers/virtio/virtio-pci.ko\n")
    (folder / "kernel/ahci.ko.xz").write_bytes(lzma.compress(module("libata,scsi-mod")))
    (folder / "kernel/libata.ko").write_bytes(module("scsi_mod"))
    (folder / "kernel/scsi-mod.ko").write_bytes(module())
    (folder / "kernel/unwanted.ko").write_bytes(module())
    return folder


def test_a_module_comes_uncompressed_with_its_dependencies(kernel, tmp_path):
    target = tmp_path / "out"
    modules.copy(kernel, target, ["ahci", "virtio_pci"])
    assert {path.name for path in target.iterdir()} == {"ahci.ko", "libata.ko", "scsi_mod.ko"}
    assert (target / "ahci.ko").read_bytes() == module("libata,scsi-mod")


def test_a_module_that_the_kernel_lacks_is_named(kernel, tmp_path):
    with pytest.raises(GuestBuildError, match=r"kernel 6\.1 has no module e1000"):
        modules.copy(kernel, tmp_path / "out", ["e1000"])
