"""Fetches Debian's packages with mmdebstrap, the way this machine's apt would."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from lostwax_lab.guests.commands import GuestBuildError, run

SUITE = "bookworm"

# mmdebstrap reads none of the host's apt settings. These decide whether a mirror can be used.
_INHERITED_SETTING = re.compile(
    r"Acquire::(https?::|Check-Valid-Until |Check-Date |Retries |Force)", re.IGNORECASE
)
_SETTINGS_IN_GUEST = "/etc/apt/apt.conf.d/99host"


def sources(index_targets: str) -> list[str]:
    """Point `SUITE` at the host's Debian mirrors, given as lines of `LABEL URI`.

    A host without a Debian mirror (Ubuntu) gets no lines, and so mmdebstrap's defaults.
    """
    suites = {"Debian": SUITE, "Debian-Security": f"{SUITE}-security"}
    mirrors: dict[str, str] = {}
    for line in index_targets.splitlines():
        label, _, uri = line.rpartition(" ")
        mirrors.setdefault(label, uri)
    if not suites.keys() <= mirrors.keys():
        return []
    return [f"deb {mirrors[label]} {suite} main" for label, suite in suites.items()]


def inherited_settings(apt_config: str) -> list[str]:
    """Pick the proxy, certificate and freshness settings from `apt-config dump`."""
    return [line for line in apt_config.splitlines() if _INHERITED_SETTING.match(line)]


def extract(packages: Iterable[str], tree: Path) -> None:
    """Unpack packages and their dependencies. Runs none of their scripts, so needs no privilege."""
    _mmdebstrap(packages, tree, "--variant=extract", "--mode=chrootless", "--skip=check/chrootless")


def install(packages: Iterable[str], archive: Path, hooks: Iterable[str]) -> None:
    """Install a whole system, run mmdebstrap's customize `hooks` on it, and save it as a tar."""
    rootless = os.geteuid() != 0
    try:
        _mmdebstrap(
            packages,
            archive,
            "--variant=minbase",
            f"--mode={'unshare' if rootless else 'root'}",
            # The inherited settings may hold a proxy's password.
            f'--customize-hook=rm "$1{_SETTINGS_IN_GUEST}"',
            *(f"--customize-hook={hook}" for hook in hooks),
        )
    except GuestBuildError as error:
        if rootless and re.search("unshare|sub[ug]id|new[ug]idmap", str(error)):
            raise GuestBuildError(
                f"{error}\nWithout root this needs user namespaces, the package uidmap, and a "
                "range for your account in /etc/subuid and /etc/subgid."
            ) from error
        raise


def _mmdebstrap(packages: Iterable[str], target: Path, *options: str) -> None:
    targets = run("apt-get", "indextargets", "--format", "$(LABEL) $(REPO_URI)", "Origin: Debian")
    settings = target.parent / "apt.conf"
    lines = inherited_settings(run("apt-config", "dump").decode())
    settings.write_text("".join(f"{line}\n" for line in lines))
    run(
        "mmdebstrap",
        "--architectures=amd64",
        f"--include={','.join(packages)}",
        # Unlike --aptopt, this reads the file from outside the user namespace.
        f"--setup-hook=upload {settings.name} {_SETTINGS_IN_GUEST}",
        *options,
        SUITE,
        target,
        *sources(targets.decode()),
        cwd=target.parent,
    )
