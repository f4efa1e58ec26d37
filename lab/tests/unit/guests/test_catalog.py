import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from lostwax_lab import guests
from lostwax_lab.guests import catalog
from lostwax_lab.guests.commands import run


class Toy:
    """A guest whose disk holds the text of its one input file."""

    def __init__(self, inputs):
        inputs.mkdir()
        self.input = inputs / "text"
        self.input.write_text("first")
        self.builds = 0

    def build(self, image, work):
        self.builds += 1
        image.write_text(self.input.read_text().ljust(512))
        if self.input.read_text() == "broken":
            raise guests.GuestBuildError("broken")


@pytest.fixture
def toy(tmp_path, monkeypatch):
    toy = Toy(tmp_path / "inputs")
    recipe = catalog.Recipe(toy.build, (toy.input.parent,), ("qcow2", "raw"))
    monkeypatch.setitem(catalog.RECIPES, "toy", recipe)
    monkeypatch.setenv("LOSTWAX_BUILD_DIR", str(tmp_path / "build"))
    return toy


def test_racing_callers_share_one_build(toy):
    assert not guests.is_built("toy")
    with ThreadPoolExecutor(4) as pool:
        (image,) = set(pool.map(guests.ensure, ["toy"] * 4))
    assert toy.builds == 1
    assert guests.is_built("toy")
    assert json.loads(run("qemu-img", "info", "--output=json", image))["format"] == "qcow2"


def test_a_changed_recipe_is_built_again(toy):
    guests.ensure("toy")
    toy.input.write_text("second")
    assert guests.ensure("toy").with_suffix(".raw").read_text().strip() == "second"


def test_a_deleted_file_is_built_again(toy):
    raw = guests.ensure("toy").with_suffix(".raw")
    raw.unlink()
    guests.ensure("toy")
    assert raw.exists()


def test_a_failed_build_leaves_the_old_image_and_no_litter(toy):
    raw = guests.ensure("toy").with_suffix(".raw")
    before = set(raw.parent.iterdir())
    toy.input.write_text("broken")
    with pytest.raises(guests.GuestBuildError, match="broken"):
        guests.ensure("toy")
    assert raw.read_text().strip() == "first"
    assert set(raw.parent.iterdir()) == before
    assert not guests.is_built("toy")


def test_an_unknown_guest_lists_the_known_ones():
    with pytest.raises(guests.GuestBuildError, match="no guest 'bsd'; choose from small, debian"):
        guests.ensure("bsd")


def test_what_a_killed_build_left_is_removed(toy, tmp_path):
    litter = tmp_path / "build/guests/toy.work/unpacked"
    litter.mkdir(parents=True)
    guests.ensure("toy")
    assert not litter.parent.exists()
