"""The files of a release."""

import hashlib
from importlib.metadata import version

import pytest

from lostwax_lab.guests import bootstrap

from .tools import CHECKOUT, DIST, assert_deploys, install_python, released, run

pytestmark = pytest.mark.full

VERSION = version("lostwax-lab")


def digests(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != "SHA256SUMS")
    return {str(p.relative_to(folder)): hashlib.sha256(p.read_bytes()).hexdigest() for p in files}


def test_every_file_has_its_checksum_and_every_package_the_one_version():
    (sums,) = released("SHA256SUMS")
    listed = dict(reversed(line.split()) for line in sums.read_text().splitlines())
    assert listed == digests(DIST)
    kinds = {"*.whl": 3, "*.deb": 4, "*.tar.gz": 2}
    assert {kind: len(released(f"*[-_]{VERSION}{kind}")) for kind in kinds} == kinds
    assert released(f"terraform-mirror/*/*/*/{VERSION}/linux_amd64/*_v{VERSION}")


def test_packing_again_later_and_under_another_umask_gives_the_same_bytes(tmp_path):
    run("sh", "-c", 'umask 077; scripts/dist "$0"', tmp_path, cwd=CHECKOUT)
    assert digests(tmp_path) == {k: v for k, v in digests(DIST).items() if "/" not in k}


def test_the_templates_are_whole(tmp_path):
    (archive,) = released("lostwax-templates-*.tar.gz")
    run("tar", "--extract", "--strip-components=1", "--file", archive, cwd=tmp_path)
    run(CHECKOUT / "scripts/packer", "validate", "packer-templates/debian", cwd=tmp_path)


def test_the_steps_for_signing_give_a_file_that_verifies(tmp_path):
    (steps,) = released("lostwax.efi.signing.md")
    commands = steps.read_text().split("```sh\n")[1].partition("```")[0]
    (tmp_path / "lostwax.efi").symlink_to(DIST / "lostwax.efi")
    # Without a terminal, nobody can type the key's passphrase.
    run("sh", "-ec", commands.replace("openssl req", "openssl req -noenc"), cwd=tmp_path)
    run("sbverify", "--cert", "lostwax.pem", "lostwax.signed.efi", cwd=tmp_path)


@pytest.fixture
def installed(debs, tmp_path):
    """Our files, after apt has installed the packages in the least of Debian systems."""
    programs = "for each in /usr/bin/lostwax-*; do $each --version; done > /root/versions"
    hooks = [
        *(f'upload "{deb}" /root/{deb.name}' for deb in debs),
        "chroot \"$1\" sh -c 'apt-get install --yes /root/*.deb'",
        f"chroot \"$1\" sh -ec '{programs}'",
    ]
    system, root = tmp_path / "system.tar", tmp_path / "root"
    bootstrap.install(["apt"], system, hooks)
    ours = ("./usr/bin/lostwax-*", "./usr/share/lostwax", "./root/versions")
    root.mkdir()
    run("tar", "--extract", "--wildcards", "--file", system, *ours, cwd=root)
    system.unlink()
    return root


def test_what_is_installed_from_the_packages_deploys_a_node(installed, small, tmp_path):
    names = sorted(path.name for path in (installed / "usr/bin").iterdir())
    said = (installed / "root/versions").read_text().splitlines()
    assert said == [f"{name} {VERSION}" for name in names]

    venv = install_python(tmp_path, *released("*.whl"))
    service = installed / "usr/bin/lostwax-images"
    hypervisor = installed / "usr/share/lostwax/lostwax.efi"
    assert hypervisor.read_bytes() == (DIST / "lostwax.efi").read_bytes()
    assert_deploys(tmp_path, venv, service, hypervisor, small.path)
