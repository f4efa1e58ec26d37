"""Every command that `make build` makes says which release it is of."""

import subprocess
import tomllib

from lostwax_lab import paths


def test_every_command_prints_the_one_version():
    workspace = tomllib.loads((paths.checkout() / "Cargo.toml").read_text())["workspace"]
    programs = sorted(paths.image_service().parent.glob("lostwax-*"))
    assert paths.image_service() in programs
    for program in programs:
        words = subprocess.check_output([program, "--version"], text=True).split()
        assert (words[0].rstrip(","), words[-1]) == (program.name, workspace["package"]["version"])
