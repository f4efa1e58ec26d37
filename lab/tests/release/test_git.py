"""Building and installing from a git URL, with the commands of docs/install.md."""

import hashlib

import pytest

from .tools import GIT_URL, assert_deploys, install_python, run

pytestmark = [pytest.mark.full, pytest.mark.timeout(3600)]

PROJECTS = ("ironic-driver", "ironic-driver/client", "lab")


def test_two_builds_of_the_hypervisor_in_different_places_are_the_same(clone, build_in_clone):
    other = build_in_clone("a folder with a longer name")
    first, second = ((each / "build/lostwax.efi").read_bytes() for each in (clone, other))
    assert hashlib.sha256(first).hexdigest() == hashlib.sha256(second).hexdigest()
    # Two builds on one machine would agree on where its compiler is.
    assert b"/rustlib/" not in first


def test_what_is_installed_from_git_deploys_a_node(clone, small, tmp_path):
    venv = install_python(tmp_path, *(f"git+{GIT_URL}#subdirectory={each}" for each in PROJECTS))
    install = ("install", "--locked", "--git", GIT_URL, "--root", tmp_path, "lostwax-images")
    run("scripts/cargo", *install, cwd=clone)
    service, hypervisor = tmp_path / "bin/lostwax-images", clone / "build/lostwax.efi"
    assert_deploys(tmp_path, venv, service, hypervisor, small.path)
