"""Schemathesis, with all its checks, against the real image service."""

import subprocess
import sys
from pathlib import Path

from lostwax_lab.rack import namespace

HERE = Path(__file__).parent


def test_the_service_keeps_to_its_openapi_document(tmp_path):
    """The service fetches the URLs that it is sent, so both run where there is only loopback."""
    done = subprocess.run(
        [*namespace.unshare_command(), sys.executable, HERE / "trial.py"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
