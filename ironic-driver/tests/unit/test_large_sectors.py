import io
import subprocess

import pycdlib
import pytest

from lostwax_ironic import config_drive, large_sectors
from lostwax_ironic.errors import BadConfigDrive


def iso(files, **extensions):
    """An ISO with these files in a folder `openstack`."""
    disc = pycdlib.PyCdlib()
    disc.new(**extensions)

    def named(name, path):
        return {"rr_name": name} if "rock_ridge" in extensions else {"joliet_path": path}

    disc.add_directory("/O", **named("openstack", "/openstack"))
    for number, (name, data) in enumerate(files.items()):
        names = named(name, f"/openstack/{name}")
        disc.add_fp(io.BytesIO(data), len(data), f"/O/F{number}.;1", **names)
    output = io.BytesIO()
    disc.write_fp(output)
    return output.getvalue()


@pytest.fixture
def converted(tmp_path):
    def converted(drive):
        (tmp_path / "fat").write_bytes(large_sectors.convert(drive))
        subprocess.run(["mcopy", "-s", "-i", "fat", "::openstack", "."], cwd=tmp_path, check=True)
        probe = ["/sbin/blkid", "-p", "-o", "export", tmp_path / "fat"]
        found = subprocess.check_output(probe, text=True).split()
        assert {"LABEL=CONFIG-2", "TYPE=vfat", "BLOCK_SIZE=4096"} <= set(found)
        return tmp_path / "openstack"

    return converted


def test_the_drive_that_ironic_builds(node, converted):
    node.instance_info = {"configdrive": {"meta_data": {"hostname": "one"}, "user_data": "#!/x"}}
    latest = converted(config_drive.render(node)) / "latest"
    assert '"one"' in (latest / "meta_data.json").read_text()
    assert (latest / "user_data").read_text() == "#!/x"


@pytest.mark.parametrize("extensions", [{"rock_ridge": "1.09"}, {"joliet": 3}])
def test_files_keep_their_names_and_bytes(converted, extensions):
    files = {"A long name.json": b"{}", "-x": b"", "large": bytes(range(256)) * 80_000}
    folder = converted(iso(files, **extensions))
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == files


def test_a_fat_that_fits_stays_as_it_is():
    fat = large_sectors.convert(iso({}, joliet=3))
    assert large_sectors.convert(fat) == fat


def escaping():
    return iso({"xx_xx_out": b"!"}, rock_ridge="1.09").replace(b"xx_xx_out", b"../../out")


@pytest.mark.parametrize(
    ("drive", "cause"),
    [
        (lambda: bytes(510) + b"\x55\xaa", "mkfs.fat -S"),
        (lambda: iso({"a": b"a"}, joliet=3)[: 17 * 2048], "cannot be read"),
        (lambda: iso({str(n): b"" for n in range(1000)}, joliet=3), "over 1000 files"),
        (lambda: iso({"a": b"1", "A": b"2"}, rock_ridge="1.09"), "FAT cannot hold"),
        (escaping, "cannot be read|named"),
    ],
    ids=["fat", "cut", "many", "letter case", "escaping"],
)
def test_what_cannot_be_converted(drive, cause):
    with pytest.raises(BadConfigDrive, match=f"4096-byte sectors: .*({cause})"):
        large_sectors.convert(drive())
