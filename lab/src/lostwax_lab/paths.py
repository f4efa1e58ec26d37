"""Where the build's outputs and a lab's files are."""

import os
from dataclasses import dataclass
from pathlib import Path

from lostwax_lab.errors import LabError


def checkout() -> Path:
    """The project's sources: those that this file is part of, or else the current folder."""
    top = Path(__file__).resolve().parents[3]
    return top if (top / "lab" / "pyproject.toml").exists() else Path.cwd()


def build_dir() -> Path:
    """The folder that `make build` fills."""
    if chosen := os.environ.get("LOSTWAX_BUILD_DIR"):
        return Path(chosen).resolve()
    return checkout() / "build"


def hypervisor() -> Path:
    return build_dir() / "lostwax.efi"


def program(name: str) -> Path:
    return build_dir() / "bin" / name


def image_service() -> Path:
    return program("lostwax-images")


@dataclass(frozen=True)
class StateDir:
    """The folder that holds one lab. Labs in different folders share nothing."""

    root: Path

    @property
    def lock(self) -> Path:
        """Locked for as long as the lab runs. It also marks the folder as a lab's."""
        return self.root / "lab.lock"

    @property
    def run(self) -> Path:
        """Configuration, databases and temporary files: made anew at each start."""
        return self.root / "run"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def nodes(self) -> Path:
        return self.root / "nodes"

    @property
    def store(self) -> Path:
        """The image service's store, which outlives a run so that images are imported once."""
        return self.root / "store"

    @property
    def pid_lock(self) -> Path:
        return self.run / "supervisor.lock"

    @property
    def ready(self) -> Path:
        return self.run / "ready"

    @property
    def token(self) -> Path:
        return self.run / "token"

    @property
    def ssh_key(self) -> Path:
        return self.run / "id_ed25519"

    @property
    def http_root(self) -> Path:
        return self.run / "http"

    def log(self, name: str) -> Path:
        return self.logs / f"{name}.log"

    def claim(self) -> None:
        """Make the folder a lab's, unless it holds somebody else's files."""
        if "$" in str(self.root):
            raise LabError(
                f"Ironic's configuration cannot hold the $ in {self.root}. Choose another folder."
            )
        if self.lock.exists():
            return
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any(self.root.iterdir()):
            raise LabError(
                f"{self.root} holds files that are not a lab's. Give --state a new or empty folder."
            )
        self.lock.touch()
