"""The rack's services: their configuration and their command lines."""

import os
import secrets
import sys
from pathlib import Path

from lostwax_lab import host, network, paths
from lostwax_lab.paths import StateDir
from lostwax_lab.rack import ironic, pxe

SECOND_REPLICA = "images-2"
"""It runs only when it is asked for."""

_REPLICAS = {
    "images": (network.IMAGES_PORT, network.WIRE_ADDRESS),
    SECOND_REPLICA: (network.SECOND_IMAGES_PORT, network.SECOND_WIRE_ADDRESS),
}


def replica_settings(replicas: int) -> ironic.Settings:
    """What tells Ironic of that many image services."""
    ports, wire_addresses = zip(*list(_REPLICAS.values())[:replicas], strict=True)
    urls = ",".join(map(network.url, ports))
    return {"lostwax": {"api_url": urls, "wire_address": ",".join(wire_addresses)}}


def configure(state: StateDir) -> None:
    """Write the secrets and the configuration of one run."""
    for folder in ("tmp", "bin", *pxe.FOLDERS):
        (state.run / folder).mkdir(exist_ok=True)
    # Ironic calls it by this name, under which xorriso takes mkisofs's options.
    (state.run / "bin" / "mkisofs").symlink_to(host.program("xorriso"))
    for client in ("openstack", "baremetal"):
        (state.run / "bin" / client).symlink_to(Path(sys.executable).with_name(client))
    state.http_root.mkdir()
    state.token.touch(mode=0o600)
    state.token.write_text(secrets.token_hex(32))
    host.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", state.ssh_key)
    ironic.configure(state)


def configure_ironic(state: StateDir, replicas: int) -> None:
    ironic.configure(state, settings=replica_settings(replicas))


def environment(state: StateDir) -> dict[str, str]:
    """Ours, less the proxies, which nothing in the lab could reach, and their CA bundles.

    In `requests`, such a bundle would displace the one that Ironic's options name.
    """
    kept = {
        name: value
        for name, value in os.environ.items()
        if "proxy" not in name.lower() and not name.endswith("_CA_BUNDLE")
    }
    kept["PATH"] = os.pathsep.join([str(state.run / "bin"), *os.get_exec_path()])
    return kept | {"TMPDIR": str(state.run / "tmp"), "PYTHONUNBUFFERED": "1", "NO_COLOR": "1"}


def schema_command(state: StateDir) -> list[str]:
    return [*ironic.command(state, "dbsync"), "create_schema"]


def _image_service(state: StateDir, port: int, wire_address: str) -> list[str]:
    return [
        *(str(paths.image_service()), "--store", str(state.store), "serve"),
        *("--http", f"{network.LOOPBACK}:{port}"),
        *("--wire", wire_address),
        *("--multicast", network.multicast_groups(wire_address)),
        *("--token-file", str(state.token)),
    ]


def file_server(root: Path, port: int) -> list[str]:
    return [
        *(sys.executable, "-m", "http.server", str(port)),
        *("--bind", network.EVERY_ADDRESS, "--directory", str(root)),
    ]


def commands(state: StateDir) -> dict[str, list[str]]:
    first_lease, last_lease = network.MANAGEMENT.leased_range
    return {
        **{name: _image_service(state, *where) for name, where in _REPLICAS.items()},
        "bmc": [sys.executable, "-m", "lostwax_lab.bmc", str(state.root)],
        "files": file_server(state.http_root, network.FILES_PORT),
        "dhcp": [
            *(host.program("dnsmasq"), "--no-daemon", "--conf-file=/dev/null", "--port=0"),
            *("--no-ping", "--no-resolv", "--no-hosts", "--dhcp-option=option:router"),
            f"--interface={network.MANAGEMENT.name}",
            f"--dhcp-range={first_lease},{last_lease}",
            f"--dhcp-leasefile={state.run / 'leases'}",
            *pxe.DNSMASQ_OPTIONS,
        ],
        "ironic": ironic.command(state, "singleprocess"),
    }
