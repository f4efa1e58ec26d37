"""Running what a user would, outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

from lostwax_lab import paths

CHECKOUT = paths.checkout()
DIST = CHECKOUT / "dist"
GIT_URL = CHECKOUT.as_uri()
CARGO_HOME = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))


def run(*command, cwd, stdin=b"", **variables):
    """Nothing in its environment leads into the checkout. Returns what it printed."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("MAKE", "PYTHON", "LOSTWAX_"))}
    path = [each for each in os.get_exec_path() if not Path(each).is_relative_to(CHECKOUT)]
    kept["PATH"] = os.pathsep.join([*path, str(CARGO_HOME / "bin")])
    done = subprocess.run(
        command, cwd=cwd, env=kept | variables, input=stdin, capture_output=True, check=False
    )
    assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")[-4000:]
    return done.stdout.decode()


def released(pattern):
    found = sorted(DIST.glob(pattern))
    assert found, f"dist/ has no {pattern}. Run: make dist"
    return found


def install_python(folder, *requirements):
    """A new environment. The lock only chooses among the versions that the packages ask for."""
    run(sys.executable, "-m", "venv", "venv", cwd=folder)
    pip, lock = folder / "venv/bin/pip", CHECKOUT / "requirements.lock"
    run(pip, "install", "--no-compile", "--constraint", lock, *requirements, cwd=folder)
    return folder / "venv"


def assert_deploys(folder, venv, service, hypervisor, image):
    """The main job. The lab's Ironic runs in the environment that the lab is installed in."""
    where = run(venv / "bin/python", "-c", "import lostwax_ironic as it; print(it)", cwd=folder)
    assert str(venv) in where
    assert "lostwax migrate" in run(venv / "bin/openstack", "help", "lostwax", cwd=folder)

    build = folder / "lab"
    (build / "bin").mkdir(parents=True)
    (build / "bin/lostwax-images").symlink_to(service)
    (build / "lostwax.efi").symlink_to(hypervisor)
    trial = (venv / "bin/lostwax-lab", "try", image, "--cpus=1", "--expect", "trial login:")
    assert "the hypervisor has left" in run(*trial, cwd=folder, LOSTWAX_BUILD_DIR=str(build))
