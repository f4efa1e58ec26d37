"""scripts/fresh-root deletes nothing but its own root."""

import os
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "fresh-root"
AS_ROOT = ("unshare", "--map-root-user", "--mount")


@pytest.fixture
def shell(tmp_path):
    """Runs a line in `tmp_path`, with mounts of its own. `$0` is the script."""
    if subprocess.run([*AS_ROOT, "true"], capture_output=True, check=False).returncode:
        pytest.skip("THE FRESH ROOT'S GUARDS ARE NOT TESTED: this user may not make namespaces")

    def run(line):
        return subprocess.run(
            [*AS_ROOT, "sh", "-ec", line, SCRIPT],
            cwd=tmp_path,
            env=os.environ | {"LOSTWAX_FRESH_ROOT": str(tmp_path / "a place")},
            capture_output=True,
            text=True,
            check=False,
        )

    return run


def test_a_folder_with_other_files_is_refused(shell, tmp_path):
    done = shell('mkdir -p "a place/root"; touch "a place/root/mine"; "$0" remove')
    assert (done.returncode, "holds other files" in done.stderr) == (1, True)
    assert (tmp_path / "a place/root/mine").exists()


def test_nothing_is_removed_while_anything_is_mounted_in_the_root(shell, tmp_path):
    done = shell(
        '"$0" remove; mkdir -p "a place/root/srv" data; touch data/mine; '
        'mount --bind data "a place/root/srv"; "$0" remove'
    )
    assert (done.returncode, "a place/root/srv is mounted" in done.stderr) == (1, True)
    assert (tmp_path / "data/mine").exists()
    assert shell('"$0" remove').returncode == 0
    assert not (tmp_path / "a place/root").exists()


@pytest.mark.parametrize(
    ("steps", "words"),
    [("create nobody:demo", "no step 'nobody:demo'"), ("user:demo", "the step 'create'")],
)
def test_steps_that_cannot_run_are_refused_before_any_does(shell, tmp_path, steps, words):
    done = shell(f'"$0" {steps}')
    assert (done.returncode, words in done.stderr) == (1, True)
    assert not (tmp_path / "a place/root").exists()
