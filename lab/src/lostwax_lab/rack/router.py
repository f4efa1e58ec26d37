"""A router between a node and the management switch."""

import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from ipaddress import IPv4Network
from pathlib import Path

from lostwax_lab import host
from lostwax_lab.network import JUMBO_MTU, MANAGEMENT, Switch

REMOTE = Switch("remote", IPv4Network("10.79.0.0/24"))
"""The node's side. Its `rack_address` is the router's."""
_UPLINK = MANAGEMENT.subnet[-2]


@contextmanager
def routed(port: str, leases: Path, *dnsmasq_options: str) -> Iterator[None]:
    """Move a port of the management switch behind a router, which also serves DHCP there.

    The router is a network namespace, and lives for as long as its standard input is open.
    """
    first, last = REMOTE.leased_range
    dhcp = (
        *(host.program("dnsmasq"), "--no-daemon", "--conf-file=/dev/null", "--port=0", "--no-ping"),
        *(f"--dhcp-range={first},{last}", f"--dhcp-leasefile={leases}", *dnsmasq_options),
    )
    script = 'echo 1 > /proc/sys/net/ipv4/ip_forward; echo ready; read _; "$@" & read _; kill $!'
    with ExitStack() as undo:
        router = undo.enter_context(
            subprocess.Popen(
                [host.program("unshare"), "--net", "sh", "-c", script, "router", *dhcp],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=undo.enter_context(leases.with_suffix(".log").open("ab")),
                bufsize=0,
            )
        )
        assert router.stdin is not None
        assert router.stdout is not None
        router.stdout.readline()

        host.run("ip", "link", "add", REMOTE.name, "up", "type", "bridge", "forward_delay", "0")
        undo.callback(host.run, "ip", "link", "delete", REMOTE.name)
        inside = (f"--net=/proc/{router.pid}/ns/net", host.program("ip"))
        for switch, address in ((MANAGEMENT, _UPLINK), (REMOTE, REMOTE.rack_address)):
            leg, mtu = f"to-{switch.name}", ("mtu", str(JUMBO_MTU))
            peer = ("peer", "name", leg, *mtu, "netns", str(router.pid))
            host.run("ip", "link", "add", leg, *mtu, "type", "veth", *peer)
            undo.callback(host.run, "ip", "link", "delete", leg)
            host.run("ip", "link", "set", leg, "master", switch.name, "up")
            prefix = f"{address}/{switch.subnet.prefixlen}"
            host.run("nsenter", *inside, "address", "add", prefix, "dev", leg)
            host.run("nsenter", *inside, "link", "set", leg, "up")
        router.stdin.write(b"wired\n")

        route = (str(REMOTE.subnet), "via", str(_UPLINK))
        host.run("ip", "route", "add", *route)
        undo.callback(host.run, "ip", "route", "delete", *route)
        host.run("ip", "link", "set", port, "master", REMOTE.name)
        undo.callback(host.run, "ip", "link", "set", port, "master", MANAGEMENT.name)
        yield
