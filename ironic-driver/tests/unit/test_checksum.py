import pytest
from ironic.common.exception import InvalidParameterValue

from lostwax_ironic import checksum

MD5, SHA256, SHA512 = "ab" * 16, "ab" * 32, "ab" * 64
OTHER = "cd" * 32


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, None),
        ({"image_checksum": MD5}, f"md5:{MD5}"),
        ({"image_checksum": f" {SHA256.upper()}\r\n"}, f"sha256:{SHA256}"),
        ({"image_checksum": f"SHA-512:{SHA512}"}, f"sha512:{SHA512}"),
        (
            {"image_checksum": MD5, "image_os_hash_algo": "sha256", "image_os_hash_value": SHA256},
            f"sha256:{SHA256}",
        ),
        ({"image_checksum": "https://a.test/SUMS"}, checksum.ChecksumFile("https://a.test/SUMS")),
    ],
)
def test_fields(fields, expected):
    assert checksum.parse(fields) == expected


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"image_checksum": SHA256[1:]}, "image_checksum is not a hexadecimal"),
        ({"image_checksum": "zz" * 32}, "not a hexadecimal sha256"),
        ({"image_checksum": f"sha512:{SHA256}"}, "not a hexadecimal sha512"),
        ({"image_os_hash_algo": "sm3", "image_os_hash_value": SHA256}, "sm3 checksums"),
        ({"image_os_hash_algo": "sha256"}, "needs image_os_hash_value"),
    ],
)
def test_bad_fields(fields, text):
    with pytest.raises(InvalidParameterValue, match=text):
        checksum.parse(fields)


@pytest.mark.parametrize(
    ("group", "option", "value", "given"),
    [
        ("agent", "allow_md5_checksum", False, MD5),
        ("conductor", "disable_support_for_checksum_files", True, "http://a.test/SUMS"),
    ],
)
def test_ironics_policy_holds(configure, group, option, value, given):
    configure(group, **{option: value})
    with pytest.raises(InvalidParameterValue, match=option):
        checksum.parse({"image_checksum": given})


@pytest.mark.parametrize(
    "text",
    [
        f"{SHA256}\n",
        f"{OTHER}  old-disk.img\n{SHA256}  disk.img\n{OTHER}  disk.img.gz\n",
        f"\ufeff{SHA256.upper()} *disk.img\r\n",
        f"{SHA256}  ./disk.img\n{SHA256}  /srv/out/disk.img\n",
        f"{SHA256}  -\n",
        f"SHA2-256(out\\disk%2Eimg)= {SHA256}\nBLAKE2b (disk.img) = {SHA512}\n",
        f"# disk.img: 5 bytes\nMD5 (disk.img) = {MD5}\nSHA256 (disk.img) = {SHA256}\n",
    ],
)
def test_checksum_files(web, text):
    listing = checksum.ChecksumFile(web.serve("/SUMS", text.encode()))
    assert listing.digest_of("disk.img") == f"sha256:{SHA256}"


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_checksum_files_in_utf16(web, encoding):
    data = f"\ufeff{SHA256}  disk.img\r\n".encode(encoding)
    listing = checksum.ChecksumFile(web.serve("/SUMS", data))
    assert listing.digest_of("disk.img") == f"sha256:{SHA256}"


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "no digest"),
        ("<html>Log in</html>", "HTML or XML page, with no digest"),
        (f"{SHA256}  other.img\n", "no digest"),
        (f"{SHA256}  a/disk.img\n{OTHER}  b/disk.img\n", "several different digests"),
    ],
)
def test_useless_checksum_files(web, text, problem):
    with pytest.raises(InvalidParameterValue, match=f"{problem} for disk.img"):
        checksum.ChecksumFile(web.serve("/SUMS", text.encode())).digest_of("disk.img")
