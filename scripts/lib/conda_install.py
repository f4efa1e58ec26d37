"""Installs one conda-forge package: conda_install.py SPECIFICATION PREFIX CACHE."""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(specification: str, prefix: Path, cache: Path) -> None:
    gateway = rattler.Gateway(cache_dir=cache / "index")
    records = await rattler.solve(
        ["conda-forge"],
        [specification],
        gateway=gateway,
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)


if __name__ == "__main__":
    specification, prefix, cache = sys.argv[1:]
    asyncio.run(install(specification, Path(prefix).resolve(), Path(cache).resolve()))
    # One of rattler's threads may still be on its way out of the interpreter, and would abort the
    # process if that were shut down under it.
    os._exit(0)
