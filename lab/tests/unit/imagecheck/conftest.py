"""Tiny disks with the layout of a real system, and none of its programs."""

import struct
import subprocess

import pytest

from lostwax_lab.guests import disk

KERNEL = "6.1.0-10-amd64"
MODULES = ("virtio_blk", "ahci", "sd_mod", "nvme", "ata_piix")


def program(signature_bytes=1000, machine=0x8664, text=b""):
    header = bytearray(1024)
    header[:2] = b"MZ"
    struct.pack_into("<I", header, 0x3C, 128)
    struct.pack_into("<4sH", header, 128, b"PE", machine)
    struct.pack_into("<II", header, 128 + 168, 512, signature_bytes)
    return bytes(header) + text


def write_tree(top, files):
    top.mkdir()
    for path, content in files.items():
        if content is not None:
            (top / path).parent.mkdir(parents=True, exist_ok=True)
            (top / path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return top


class Builder:
    program = staticmethod(program)
    write_tree = staticmethod(write_tree)
    kernel = KERNEL

    def __init__(self, folder):
        self.folder = folder

    def archive(self, names, *packer):
        top = self.folder / f"archive-{len(list(self.folder.iterdir()))}"
        write_tree(top, dict.fromkeys(names, "odd"))
        listed = "\n".join(names).encode()
        data = subprocess.check_output(["cpio", "--quiet", "-oH", "newc"], input=listed, cwd=top)
        return subprocess.check_output(packer, input=data) if packer else data

    def initramfs(self, without=(), packer=("zstd",)):
        names = [f"lib/modules/{KERNEL}/{name}.ko.xz" for name in MODULES if name not in without]
        return self.archive(["kernel/x86/microcode/AuthenticAMD.bin"]) + self.archive(
            names, *packer
        )

    def system(self):
        return {
            "etc/passwd": "root:x:0:0::/root:/bin/sh\n",
            "etc/shadow": "root:*:1::::::\nweb:!$6$locked:1::::::\n",
            "etc/fstab": "# was /dev/sda2\nUUID=1 / ext4 defaults 0 1\n/dev/vdb /mnt auto nofail\n",
            "etc/machine-id": "uninitialized\n",
            "etc/ssh/sshd_config": "",
            "etc/systemd/network/any.network": "[Match]\nName=en* eth0*\n",
            "etc/cloud/cloud.cfg": "system_info:\n  # Who\n  default_user:\n    name: debian\n",
            f"lib/modules/{KERNEL}/modules.builtin": "kernel/drivers/virtio/virtio_pci.ko\n",
            f"lib/modules/{KERNEL}/modules.dep": "".join(f"a/{name}.ko:\n" for name in MODULES),
            f"boot/vmlinuz-{KERNEL}": "",
            f"boot/initrd.img-{KERNEL}": self.initramfs(),
            "boot/vmlinuz-6.1.0-9-amd64": "",
            "boot/grub/grub.cfg": "linux /vmlinuz root=UUID=1 ro\n",
        }

    def image(self, root=None, esp=None):
        """A sound one, with these files on top. None removes one."""
        loaders = {"EFI/BOOT/BOOTX64.EFI": program(), "EFI/debian/grub.cfg": ""} | (esp or {})
        tree = write_tree(self.folder / "root", self.system() | (root or {}))
        path = self.folder / "disk.raw"
        layers = [disk.pack(tree, self.folder / "root.tar")]
        esp_tree = write_tree(self.folder / "esp", loaders)
        disk.assemble(path, 48 * disk.MIB, esp_tree, layers, self.folder)
        return path


@pytest.fixture
def builder(tmp_path):
    return Builder(tmp_path)
