import base64
import gzip
import io
import json

import pycdlib
import pytest

from lostwax_ironic import config_drive
from lostwax_ironic.errors import BadConfigDrive

ISO = bytes(0x8000) + b"\x01CD001" + bytes(2042)
FAT = b"\xeb\x3c\x90" + bytes(507) + b"\x55\xaa"


def packed(data):
    return base64.b64encode(gzip.compress(data, compresslevel=1))


@pytest.fixture
def render(node):
    def render(value):
        node.instance_info = {"configdrive": value.decode() if isinstance(value, bytes) else value}
        return config_drive.render(node)

    return render


def test_no_config_drive(node):
    assert config_drive.render(node) is None


@pytest.mark.parametrize("image", [ISO, FAT], ids=["iso", "fat"])
@pytest.mark.parametrize(
    "encode",
    [
        packed,
        base64.b64encode,
        lambda data: base64.encodebytes(gzip.compress(data)).replace(b"\n", b"\r\n"),
        lambda data: b"\xef\xbb\xbf" + packed(data),
    ],
    ids=["packed", "base64", "crlf", "bom"],
)
def test_inline(render, image, encode):
    assert render(encode(image)) == image


@pytest.mark.parametrize("image", [ISO, FAT], ids=["iso", "fat"])
@pytest.mark.parametrize("encode", [packed, gzip.compress, bytes])
def test_by_url(render, web, image, encode):
    assert render(web.serve("/drive", encode(image))) == image


def test_json(render, node):
    disc = pycdlib.PyCdlib()
    disc.open_fp(io.BytesIO(render({"meta_data": {"hostname": "one"}, "user_data": "#!/bin/sh"})))

    assert disc.pvd.volume_identifier.strip() == b"config-2"
    with disc.open_file_from_iso(rr_path="/openstack/latest/meta_data.json") as meta_data:
        assert json.loads(meta_data.read()) == {"hostname": "one", "uuid": node.uuid}


@pytest.mark.parametrize(
    ("key", "value", "file"),
    [
        ("user_data", {"ignition": {"version": "3.4.0"}}, "user_data"),
        ("user_data", ["na\u00efve"], "user_data"),
        ("network_data", {"links": []}, "network_data.json"),
        ("vendor_data", {"rack": 7}, "vendor_data2.json"),
    ],
)
def test_json_in_json(render, key, value, file):
    disc = pycdlib.PyCdlib()
    disc.open_fp(io.BytesIO(render({key: value})))
    with disc.open_file_from_iso(rr_path=f"/openstack/latest/{file}") as written:
        assert json.loads(written.read()) == value


def test_json_without_a_program_to_build_it(render, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BadConfigDrive, match="xorrisofs"):
        render({"meta_data": {}})


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("#cloud-config", "not valid base64"),
        ("ftp://files.test/drive", "neither http nor https"),
        (base64.b64encode(gzip.compress(ISO)[:-20]), "cut off"),
        (packed(b"#cloud-config"), "no ISO 9660 or FAT"),
    ],
    ids=["text", "ftp", "cut", "packed text"],
)
def test_what_is_no_config_drive(render, value, text):
    with pytest.raises(BadConfigDrive, match=text):
        render(value)


def test_the_size_limit(render):
    largest = ISO.ljust(config_drive.LIMIT_MIB << 20, b"\0")
    assert len(render(packed(largest))) == len(largest)
    with pytest.raises(BadConfigDrive, match="larger than 64 MiB"):
        render(packed(largest + b"\0"))
