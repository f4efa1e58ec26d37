"""The option `mariadb_plugin`, from the build to a table on a board's base server."""

import multiprocessing
import subprocess
from concurrent.futures import ProcessPoolExecutor

import pytest

from lostwax_lab import host, imagecheck, lab, paths, wait
from lostwax_lab.boards import enrolment
from lostwax_lab.boards.spec import Equipment
from lostwax_lab.errors import LabError
from lostwax_lab.image import Image
from lostwax_lab.imagecheck import Status
from lostwax_lab.instance import Guest
from lostwax_lab.pipeline import packer

pytestmark = [pytest.mark.full, pytest.mark.timeout(3600)]

QUOTA_MB = 256
SQL = """
CREATE DATABASE shop;
CREATE TABLE shop.items (id INT PRIMARY KEY, name TEXT) ENGINE=LOSTWAX;
INSERT INTO shop.items VALUES (1, 'wax'), (2, 'bronze');
SELECT name FROM shop.items WHERE id > 1;
SELECT engine FROM information_schema.tables WHERE table_schema = 'shop';
SHOW STATUS LIKE 'Lostwax_quota_bytes';
"""
CONTROL = """\
Package: mariadb-plugin-lostwax
Version: 1
Architecture: all
Maintainer: Nobody
Depends: mariadb-server (= 1:99.0-1)
Description: for a server that no mirror has
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    subprocess.run([paths.checkout() / "scripts" / "mariadb-engine"], check=True)
    (plugin,) = (paths.build_dir() / "mariadb").glob("mariadb-plugin-lostwax_*.deb")
    recipe = packer.Build(variables={"mariadb_plugin": str(plugin)})
    return packer.build(recipe, "mariadb", tmp_path_factory.mktemp("mariadb"), print)


def run_sql_on_a_board(path):
    image = Image.read(path, "debian")
    with lab.private("templates") as rack:
        equipment = Equipment(cpus=2, memory_mib=2048, volume_bytes=image.roomy_disk_bytes)
        base = rack.add_base("base", equipment)
        enrolment.enrol(base)
        (board,) = base.boards
        rack.ironic.set_field(board.name, "driver_info/lostwax_tables_quota_mb", QUOTA_MB)
        guest = Guest.deploy(board, image)
        guest.wait_until_active()
        guest.wait_for_ssh(600)
        wait.until(
            lambda: guest.attempt("sudo mariadb-admin status").returncode == 0, "MariaDB", 600, 2
        )
        return guest.run(f'sudo mariadb --skip-column-names --execute "{SQL}"')


def test_a_board_that_boots_it_keeps_a_table_on_its_base(built):
    assert [each for each in imagecheck.check(built).verdicts if each.status != Status.PASSED] == []
    # A process that has entered a lab reaches no mirror.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        answer = child.submit(run_sql_on_a_board, built).result()
    assert answer.split() == ["bronze", "LOSTWAX", "Lostwax_quota_bytes", str(QUOTA_MB << 20)]


def test_a_plug_in_for_another_server_fails_the_build_by_name(built, tmp_path):
    (tmp_path / "package" / "DEBIAN").mkdir(mode=0o755, parents=True)
    (tmp_path / "package" / "DEBIAN" / "control").write_text(CONTROL)
    host.run("dpkg-deb", "--build", tmp_path / "package", tmp_path / "other.deb")
    variables = {
        "image": str(built),
        "image_checksum": "none",
        "mariadb_plugin": str(tmp_path / "other.deb"),
    }
    with pytest.raises(LabError, match="Packer failed"):
        packer.build(packer.Build("customize", variables), "other", tmp_path, print)
    log = (tmp_path / "packer.log").read_text()
    assert "for MariaDB 1:99.0-1, but this image's mirrors have 1:10." in log
