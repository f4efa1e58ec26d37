"""A disk image that is to be deployed."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from lostwax_lab import guests, host
from lostwax_lab.errors import HostError, LabError
from lostwax_lab.machine.hardware import GIB

_GUEST_USERS = dict.fromkeys(("debian", "debian-bonding", "debian-signed"), "debian")


@dataclass(frozen=True)
class Image:
    path: Path
    sha256: str
    virtual_bytes: int
    user: str
    """Whom the config drive's ssh key lets in."""

    @classmethod
    def read(cls, path: Path, user: str = "root") -> Self:
        path = path.resolve()
        if not path.is_file():
            raise LabError(f"{path} is not a file. Save the image as a plain file first.")
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        try:
            size = json.loads(host.run("qemu-img", "info", "--output=json", path))["virtual-size"]
        except HostError as error:
            raise LabError(f"Cannot read {path} as a disk image: {error}") from error
        if size == 0:
            raise LabError(f"{path} is empty. Give a raw or qcow2 disk image.")
        return cls(path, digest, size, user)

    @classmethod
    def guest(cls, name: str) -> Self:
        """One of the lab's guests. Building it needs the network: call this outside any lab."""
        return cls.read(guests.ensure(name), _GUEST_USERS.get(name, "root"))

    @property
    def roomy_disk_bytes(self) -> int:
        """Whole gibibytes, with at least one for the config drive and for the root to grow."""
        return -(-self.virtual_bytes // GIB) * GIB + GIB
