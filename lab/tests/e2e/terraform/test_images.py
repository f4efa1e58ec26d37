"""`lostwax_image`."""

import hashlib

from .. import disks
from .steps import refusal, resource

IT = "lostwax_image.it"


def names(lab):
    return [image["name"] for image in lab.images.get("/v1/images")["images"]]


def test_create_update_drift_import_and_destroy(lab, space, new_space, small, tmp_path):
    url = lab.publish(small.path, "for-terraform.raw")
    space.write(resource("image", name="golden", source=url, checksum=small.sha256))
    space.apply()
    image = space.state()[IT]
    assert (image["image_source"], image["size"]) == ("lostwax://golden", small.virtual_bytes)

    checksum = f"SHA256:{small.sha256.upper()}"
    moved = resource(
        "image", name="golden", source=small.path, checksum=checksum, owner="blue", private=True
    )
    space.write(moved)
    assert space.plan() == {IT: "update"}
    space.apply()
    stored = lab.images.get("/v1/images/golden")
    assert (stored["owner"], stored["private"]) == ("blue", True)

    other = new_space()
    other.write(resource("image", name="golden", source=url, checksum=small.sha256))
    assert "exists already, with another owner" in refusal(other)
    other.write(moved)
    other.run("import", IT, "golden")
    assert other.plan() == {}

    lab.images.request("DELETE", "/v1/images/golden")
    assert space.plan() == {IT: "create"}
    disks.with_kernel_options(small.path, tmp_path / "other.raw", "quiet")
    lab.images.upload("/v1/images/golden", tmp_path / "other.raw")
    assert space.plan() == {IT: "replace"}
    space.apply()
    assert f"sha256:{small.sha256}" in lab.images.get("/v1/images/golden")["checksums"]

    space.destroy()
    assert "golden" not in names(lab)


def test_a_wrong_checksum_leaves_nothing_and_the_right_one_converges(lab, space, small):
    url, wrong = lab.publish(small.path, "for-terraform.raw"), hashlib.sha256().hexdigest()
    for source in (small.path, url):
        space.write(resource("image", name="suspect", source=source, checksum=wrong))
        assert small.sha256 in refusal(space)
        assert (space.state(), "suspect" in names(lab)) == ({}, False)
    space.write(resource("image", name="suspect", source=url, checksum=small.sha256))
    space.apply()
    space.destroy()
