"""The rules about what an image has kept of the machine that built it."""

import re
from collections.abc import Iterator

from lostwax_lab.imagecheck.disk import Disk
from lostwax_lab.imagecheck.report import Finding

_NETWORK_FILES = (
    "/etc/netplan/*.yaml",
    "/etc/network/interfaces",
    "/etc/network/interfaces.d/*",
    "/etc/NetworkManager/system-connections/*",
    "/etc/sysconfig/network-scripts/ifcfg-*",
    "/etc/systemd/network/*.network",
    "/etc/udev/rules.d/70-persistent-net.rules",
)
_ONE_INTERFACE = re.compile(
    r"\b(?:eth\d+|en[ops]\d\w*)\b(?![*?\[])|\b(?:[0-9a-f]{2}:){5}[0-9a-f]{2}\b", re.IGNORECASE
)


def machine_id(disk: Disk) -> Iterator[Finding]:
    seen = {b"", b"uninitialized"}
    for path, cure in (("/etc/machine-id", "truncate -s 0"), ("/var/lib/dbus/machine-id", "rm")):
        if (content := (disk.root.read(path) or b"").strip()) not in seen:
            seen.add(content)
            yield Finding(
                f"{path} holds a machine id. Every instance would share it, and its DHCP lease.",
                f"As the build's last step, run {cure} {path}.",
            )


def host_keys(disk: Disk) -> Iterator[Finding]:
    for pattern in ("/etc/ssh/ssh_host_*key", "/etc/dropbear/dropbear_*_host_key"):
        if keys := disk.root.glob(pattern):
            yield Finding(
                f"The image holds the ssh host key {', '.join(keys)}. Whoever has the image could "
                "pose as its instances.",
                f"As the build's last step, run rm {pattern}*.",
            )


def network(disk: Disk) -> Iterator[Finding]:
    for path in (path for pattern in _NETWORK_FILES for path in disk.root.glob(pattern)):
        if named := _ONE_INTERFACE.search("\n".join(disk.root.lines(path))):
            yield Finding(
                f"{path} names the one interface {named[0]}, which other hardware may lack.",
                "Remove that, and let cloud-init set the network up from the config drive.",
            )


def passwords(disk: Disk) -> Iterator[Finding]:
    for line in disk.root.lines("/etc/shadow"):
        user, _, rest = line.partition(":")
        if rest and rest[0] not in "!*":
            kind = "an empty password" if rest[0] == ":" else "a password"
            yield Finding(
                f"The user {user} has {kind}, and would on every instance.",
                f"As the build's last step, run usermod --password '!' {user}.",
            )


def default_user(disk: Disk) -> str | None:
    if not disk.has_root:
        return None
    files = ["/etc/cloud/cloud.cfg", *disk.root.glob("/etc/cloud/cloud.cfg.d/*.cfg")]
    settings = "\n".join(line for path in files for line in disk.root.lines(path))
    users = re.findall(
        r"^default_user:\n(?:.*\n)??name: *[\"']?(\w[\w.-]*)", settings, re.MULTILINE
    )
    return str(users[-1]) if users else None
