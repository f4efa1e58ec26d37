"""Open vSwitch with DPDK, as services of the lab. It needs no huge pages and no NIC."""

import shutil
from contextlib import suppress
from pathlib import Path

from lostwax_lab import host, wait
from lostwax_lab.errors import HostError

PROGRAM = Path("/usr/lib/openvswitch-switch-dpdk/ovs-vswitchd-dpdk")

_SETTINGS = (
    "dpdk-init=true",
    'dpdk-extra="--legacy-mem --no-huge -m 2048 --no-pci --no-shconf --no-telemetry"',
    # Its polling thread would otherwise take a whole core from the emulators.
    "pmd-maxsleep=1000",
)


class VirtualSwitch:
    def __init__(self, lab):
        self._lab = lab
        self._folder = lab.state.run / "ovs"
        self._folder.mkdir()
        places = ("OVS_RUNDIR", "OVS_DBDIR", "OVS_LOGDIR", "OVS_SYSCONFDIR", "RUNTIME_DIRECTORY")
        self._environment = dict.fromkeys(places, str(self._folder))
        self._socket = self._folder / "db.sock"

    def _configure(self, *words):
        host.run("ovs-vsctl", f"--db=unix:{self._socket}", "--timeout=120", *words)

    def start(self):
        database = self._folder / "conf.db"
        host.run("ovsdb-tool", "create", database)
        server = [host.program("ovsdb-server"), database, f"--remote=punix:{self._socket}"]
        self._lab.add_service("ovsdb", server, self._environment)
        wait.until(self._socket.exists, "Open vSwitch's database", 60)
        settings = (f"other_config:{setting}" for setting in _SETTINGS)
        self._configure("--no-wait", "init", "--", "set", "Open_vSwitch", ".", *settings)
        self.restart()
        self._configure("add-br", "boards", "--", "set", "Bridge", "boards", "datapath_type=netdev")

    def plug(self, slot):
        # A socket's address holds few bytes, and services start in the run folder.
        path = slot.base.spec.switch_socket(slot.spec).relative_to(self._lab.state.run)
        kind = ("type=dpdkvhostuserclient", f"options:vhost-server-path={path}")
        port = slot.spec.port
        self._configure("add-port", "boards", port, "--", "set", "Interface", port, *kind)

    def restart(self):
        self._lab.remove_service("ovs")
        self._lab.add_service("ovs", [PROGRAM, f"unix:{self._socket}"], self._environment)

    def remove(self):
        for service in ("ovs", "ovsdb"):
            self._lab.remove_service(service)
        # The datapath's own ports outlive it.
        for link in ("boards", "ovs-netdev"):
            with suppress(HostError):
                host.run("ip", "link", "delete", link)
        shutil.rmtree(self._folder)
