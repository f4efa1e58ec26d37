"""A release has one version number, which Cargo.toml sets."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def toml(path):
    return tomllib.loads((ROOT / path).read_text())


VERSION = toml("Cargo.toml")["workspace"]["package"]["version"]


def test_every_crate_and_python_package_has_it():
    crates = {
        it["name"]: it["version"] for it in toml("Cargo.lock")["package"] if "source" not in it
    }
    assert "lostwax-thin" in crates
    folders = ("ironic-driver", "ironic-driver/client", "lab")
    projects = {
        folder: toml(f"{folder}/pyproject.toml")["project"]["version"] for folder in folders
    }
    assert {name: it for name, it in (crates | projects).items() if it != VERSION} == {}


def test_the_scripts_read_it(machine):
    assert machine.run("source scripts/lib/common.sh; project_version").stdout == f"{VERSION}\n"
