"""The check, on sound images and on one that is broken in each way."""

import json

import pytest
from click.testing import CliRunner

from lostwax_lab import host
from lostwax_lab.cli import cli
from lostwax_lab.errors import LabError
from lostwax_lab.guests.commands import run
from lostwax_lab.imagecheck import Status, check, initramfs

LOADER = "EFI/BOOT/BOOTX64.EFI"


def unusual(image):
    """The verdicts that are no pass, by name."""
    verdicts = check(image).verdicts
    return {each.name: each for each in verdicts if each.status != Status.PASSED}


def assert_only(image, name, status, *phrases):
    found = unusual(image)
    assert {key: each.status for key, each in found.items() if each.findings} == {name: status}
    for phrase in phrases:
        assert phrase in "\n".join(found[name].details)


@pytest.mark.parametrize("image_format", ["raw", "qcow2", "vmdk", "vpc", "vhdx"])
def test_a_sound_image_passes_every_rule(builder, image_format):
    image = builder.folder / "an image, (1):2"
    host.run("qemu-img", "convert", "-O", image_format, builder.image(), image)
    assert unusual(image) == {}


@pytest.mark.parametrize(
    ("name", "files", "phrases"),
    [
        ("fstab", {"etc/fstab": "\ufeff/dev/vda2\t/ ext4 defaults\r\n"}, ["/dev/vda2", "UUID="]),
        ("fstab", {"etc/fstab": "/dev/nvme0n1p3 none swap"}, ["/dev/nvme0n1p3"]),
        ("kernel-root", {"boot/grub/grub.cfg": "linux /a root=/dev/sda1 ro"}, ["root=/dev/sda1"]),
        ("machine-id", {"etc/machine-id": "a" * 32}, ["truncate -s 0 /etc/machine-id"]),
        ("machine-id", {"var/lib/dbus/machine-id": "a" * 32}, ["rm /var/lib/dbus/machine-id"]),
        ("host-keys", {"etc/ssh/ssh_host_rsa_key": "k"}, ["ssh_host_rsa_key", "rm /etc/ssh/"]),
        ("initramfs", {"boot/initrd.img-6.1.0-10-amd64": None}, ["virtio_blk", "AHCI", "NVMe"]),
        ("initramfs", {"boot/initrd.img-6.1.0-10-amd64": "junk"}, ["cannot be read"]),
    ],
)
def test_a_broken_root_fails(builder, name, files, phrases):
    assert_only(builder.image(files), name, Status.FAILED, *phrases)


@pytest.mark.parametrize(
    ("module", "controller"),
    [("virtio_blk", "virtio"), ("ahci", "AHCI"), ("nvme", "NVMe"), ("ata_piix", "IDE")],
)
def test_a_missing_driver_is_named(builder, module, controller):
    image = builder.image({f"boot/initrd.img-{builder.kernel}": builder.initramfs([module])})
    assert_only(image, "initramfs", Status.FAILED, f"with {controller}", f"Add {module} to /etc/")


@pytest.mark.parametrize(
    ("name", "files", "phrase"),
    [
        ("network", {"etc/network/interfaces": "iface ens3 inet dhcp"}, "ens3"),
        ("network", {"etc/netplan/a.yaml": "macaddress: 52:54:00:12:34:56"}, "52:54:00:12:34:56"),
        ("passwords", {"etc/shadow": "packer:$6$x:1::::::"}, "packer has a password"),
        ("passwords", {"etc/shadow": "root::1::::::"}, "root has an empty password"),
    ],
)
def test_a_doubtful_root_warns(builder, name, files, phrase):
    image = builder.image(files)
    assert_only(image, name, Status.WARNING, phrase)
    assert check(image).passed


@pytest.mark.parametrize(
    ("loader", "name", "status", "phrase"),
    [
        (None, "fallback-loader", Status.FAILED, "no fallback loader"),
        ({"machine": 0xAA64}, "fallback-loader", Status.FAILED, "no UEFI program for x86-64"),
        ({"text": b"\nshim,4,"}, "fallback-loader", Status.FAILED, "nothing beside it"),
        ({"signature_bytes": 0}, "signed-loader", Status.WARNING, "Secure Boot"),
    ],
)
def test_loaders(builder, loader, name, status, phrase):
    image = builder.image(esp={LOADER: loader and builder.program(**loader)})
    assert_only(image, name, status, phrase)


def test_no_esp(builder):
    image = builder.image()
    run("sfdisk", "--no-reread", "--part-type", image, "1", "0FC63DAF-8483-4772-8E79-3D69D8477DE4")
    assert_only(image, "esp", Status.FAILED, "no EFI system partition")


def test_what_is_no_disk_fails_and_nothing_passes(tmp_path):
    (tmp_path / "page.html").write_text("<html>Not found</html>")
    statuses = [verdict.status for verdict in check(tmp_path / "page.html").verdicts]
    assert set(statuses[1:]) == {Status.SKIPPED}
    assert statuses[0] == Status.FAILED


def make_xfs(builder, name, files):
    """mkfs.xfs fills a new file system from a description of its tree."""

    def describe(folder):
        for entry in sorted(folder.iterdir()):
            if entry.is_dir():
                yield from (f"{entry.name} d--755 0 0", *describe(entry))
            else:
                yield f"{entry.name} ---644 0 0 {entry}"
        yield "$"

    tree, volume = builder.write_tree(builder.folder / name, files), builder.folder / f"{name}.xfs"
    (builder.folder / "tree").write_text(
        "\n".join(["none", "0 0", "d--755 0 0", *describe(tree), ""])
    )
    run("truncate", "--size=300M", volume)
    run("mkfs.xfs", "-q", "-p", builder.folder / "tree", volume)
    return volume


def test_the_rhel_layout_with_xfs_and_a_boot_partition(builder):
    image = builder.image()
    root = {path: text for path, text in builder.system().items() if not path.startswith("boot/")}
    boot = {
        "vmlinuz-0-rescue-99": "",
        f"vmlinuz-{builder.kernel}": "",
        f"initramfs-{builder.kernel}.img": builder.initramfs(["ahci"], ["gzip"]),
    }
    run("truncate", "--size=700M", image)
    table = b"label: gpt\n1MiB,32MiB,uefi\n48MiB,300MiB\n348MiB,300MiB\n"
    run("sfdisk", "--no-reread", "--no-tell-kernel", "--wipe=never", image, stdin=table)
    for at, volume in (
        (48, make_xfs(builder, "rhel-boot", boot)),
        (348, make_xfs(builder, "rhel-root", root | {"etc/dracut.conf": ""})),
    ):
        run("dd", f"if={volume}", f"of={image}", "bs=1M", f"seek={at}", "conv=notrunc,sparse")
    assert_only(image, "initramfs", Status.FAILED, 'add_drivers+=" ahci "')


@pytest.mark.parametrize("packer", [(), ("gzip",), ("xz",), ("lz4", "-l"), ("bzip2",), ("lzma",)])
def test_every_kind_of_initramfs_is_read_unless_it_is_cut_off(builder, packer):
    content = builder.initramfs(packer=packer)
    assert f"lib/modules/{builder.kernel}/ata_piix.ko.xz" in initramfs.names(content)
    with pytest.raises(ValueError, match=r"cut off|cannot unpack"):
        initramfs.names(content[: 512 + (len(content) - 512) // 2])


def test_files_that_are_no_whole_disk_are_refused(builder):
    image, folder = builder.image(), builder.folder
    host.run("qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", image, folder / "overlay")
    (folder / "packed").write_bytes(run("gzip", "-1", "--stdout", image))
    (folder / "empty").touch()
    for name, phrase in (("overlay", "other files"), ("packed", "gzip -dk"), ("empty", "is empty")):
        with pytest.raises(LabError, match=phrase):
            check(folder / name)


def test_the_command_names_each_problem_and_exits_with_1(builder):
    image = builder.image({"etc/machine-id": "a" * 32, "etc/fstab": "/dev/sda1\x1b[2J / ext4"})
    shown = CliRunner().invoke(cli, ["check-image", str(image)])
    assert (shown.exit_code, shown.output.count("Cure: "), "\x1b" in shown.output) == (1, 2, False)
    report = json.loads(CliRunner().invoke(cli, ["check-image", "--json", str(image)]).output)
    assert (report["passed"], report["user"]) == (False, "debian")
