"""The packages and their units on a Debian machine, from the install to the purge."""

import json
import shlex
import subprocess

import pytest

from lostwax_lab import wait
from lostwax_lab.instance import BOOT_TIMEOUT, Instance
from lostwax_lab.machine.hardware import GIB, Hardware

from ..e2e import disks

pytestmark = pytest.mark.full

MIDDLEWARE = "lostwax-middleware@web"
MOST_EXPOSURE = {"lostwax-images": 20, "lostwax-board": 45, MIDDLEWARE: 15}
"""By `systemd-analyze security`, out of 100."""

SYSTEM = "/redfish/v1/Systems/vm-0"
CONFIGURE_BASE = """
cd /etc/lostwax
sed 's/192.0.2.5/127.0.0.1/; s/cpus = 8, memory = "32G"/cpus = 1, memory = "128M", kvm = false/;
    s/40G/16M/; s/Operator/Administrator/' \
    /usr/share/doc/lostwax-board/examples/board.toml >board.toml
openssl req -x509 -newkey ed25519 -noenc -keyout key.pem -out fullchain.pem -subj /CN=base \
    -addext subjectAltName=IP:127.0.0.1
openssl rand -hex 16 >ironic.password
ip tuntap add vm0 mode tap
lostwax-board check
systemctl start lostwax-board
"""
CHANGE_THE_UNIT = """
install -d -o lostwax -m 700 /data
printf '%s\\n' '[Service]' ReadWritePaths=/data RestrictAddressFamilies=AF_PACKET \
    CapabilityBoundingSet=CAP_NET_RAW AmbientCapabilities=CAP_NET_RAW \
    CapabilityBoundingSet=CAP_NET_BIND_SERVICE AmbientCapabilities=CAP_NET_BIND_SERVICE >drop-in
SYSTEMD_EDITOR='cp drop-in' script -qec 'systemctl edit lostwax-images' /dev/null
ip link add aoe0 up type veth peer aoe1
cat >>/etc/default/lostwax-images <<END
LOSTWAX_STORE=/data
SERVE_OPTIONS="--aoe aoe0 --nbd 127.0.0.1:809"
END
systemctl restart lostwax-images
"""
_CURL = "curl --silent --show-error --fail-with-body --retry 30 --retry-delay 2 --retry-connrefused"


class Host:
    def __init__(self, instance):
        self.instance = instance

    def run(self, script):
        """As root. A failure shows the units' logs."""
        logs = "journalctl --no-pager --lines 40 --unit 'lostwax-*' >&2"
        command = f"sudo sh -ec {shlex.quote(script)} || {{ sudo {logs}; exit 1; }}"
        return self.instance.run(command, BOOT_TIMEOUT)

    def put(self, file):
        with file.open("rb") as source:
            command = [*self.instance.ssh_command(), f"cat > {file.name}"]
            subprocess.run(command, stdin=source, check=True, timeout=BOOT_TIMEOUT)

    def install(self):
        self.run("dpkg --install lostwax-*.deb")

    def pid(self, unit):
        return int(self.run(f"systemctl show --value --property MainPID {unit}"))

    def images(self, path, options=""):
        token = '-H "Authorization: Bearer $(cat /etc/lostwax/token)"'
        return json.loads(self.run(f"{_CURL} {token} {options} http://127.0.0.1:7471/v1/{path}"))

    def redfish(self, path, body=None):
        login = (
            '--cacert /etc/lostwax/fullchain.pem -u "ironic:$(cat /etc/lostwax/ironic.password)"'
        )
        data = f"--json {shlex.quote(json.dumps(body))}" if body else ""
        return json.loads(self.run(f"{_CURL} {login} {data} https://127.0.0.1:8443{path}") or "{}")

    def guest_processes(self):
        """The ids of those that serve the VM, and of its own."""

        def running():
            metrics = self.redfish(f"{SYSTEM}/Oem/Lostwax/Metrics")
            parts = {name: metrics[name] for name in ("Backend", "Channel")} | metrics["Modules"]
            ids = {name: part and part["ProcessId"] for name, part in parts.items()}
            return all(ids.values()) and parts.get("tables", {}).get("IsReady") and ids

        qemu = self.run("cut -d ' ' -f 1 /run/lostwax-board/slots/vm-0/qemu.pid")
        return wait.until(running, "the VM's processes", BOOT_TIMEOUT, 2) | {"qemu": int(qemu)}


@pytest.fixture(scope="class")
def host(debs, base_guest, rack):
    node = rack("packaged", Hardware(memory_mib=2048, disk_bytes=3 * GIB))
    instance = Instance.deploy(node, base_guest, background_copy=False)
    instance.wait_for_login()
    instance.wait_for_ssh()
    host = Host(instance)
    for deb in debs:
        host.put(deb)
    host.install()
    return host


class TestLifeOfAHost:
    """Each test goes on from the one before."""

    def test_systemd_finds_the_units_sound_and_confined(self, host):
        for unit, most in MOST_EXPOSURE.items():
            assert host.run(f"systemd-analyze verify {unit}.service 2>&1") == ""
            report = host.run(f"systemd-analyze security --threshold={most} {unit}.service")
            print(report.splitlines()[-1])

    def test_the_image_service_starts_by_itself_and_decodes_an_image(self, host, tmp_path):
        (tmp_path / "tiny.raw").write_bytes(disks.GARBAGE)
        disks.tool(
            "qemu-img",
            "convert",
            "-cO",
            "qcow2",
            *(tmp_path / f"tiny.{x}" for x in ("raw", "qcow2")),
        )
        host.put(tmp_path / "tiny.qcow2")
        assert host.images("images/tiny", "--upload-file tiny.qcow2")["name"] == "tiny"
        assert host.run("stat -c '%U:%G %a' /etc/lostwax/token /var/lib/lostwax").splitlines() == [
            "root:lostwax 640",
            "lostwax:lostwax 700",
        ]
        host.run("systemctl reload lostwax-images")

    def test_a_base_server_runs_a_vm_and_its_middleware_under_users_of_their_own(self, host):
        assert host.pid("lostwax-board") == 0
        host.run(CONFIGURE_BASE)
        wanted = {"System": {"@odata.id": SYSTEM}, "Modules": {"tables": {"QuotaBytes": GIB // 16}}}
        host.redfish("/redfish/v1/Storage/pool/Volumes", {"Oem": {"Lostwax": wanted}})
        host.redfish(f"{SYSTEM}/Actions/ComputerSystem.Reset", {"ResetType": "On"})
        for pid in host.guest_processes().values():
            assert int(host.run(f"awk '/^Uid:/ {{print $2}}' /proc/{pid}/status")) >= 60900

        def reached_its_disk():
            return host.redfish(f"{SYSTEM}/Oem/Lostwax/Metrics")["Backend"]["Notifications"]

        wait.until(reached_its_disk, "the VM's firmware to read its disk", BOOT_TIMEOUT, 5)
        assert host.redfish(SYSTEM)["Status"]["Health"] == "OK"

    def test_the_middleware_runs_beside_any_vm(self, host):
        host.run(f"systemctl start {MIDDLEWARE}")
        serving = (
            "test -S /run/lostwax-middleware/web/socket && "
            "find /var/lib/lostwax-middleware/web -type f -size +0 -name '*db' || true"
        )
        wait.until(lambda: host.run(serving), "the socket and the store", BOOT_TIMEOUT, 2)

    def test_an_upgrade_restarts_the_daemons_and_touches_no_guest(self, host):
        host.run("echo '# Mine' >> /etc/default/lostwax-images")
        kept = "cat /etc/lostwax/token /etc/default/lostwax-images"
        daemons = {unit: host.pid(unit) for unit in ("lostwax-images", "lostwax-board")}
        guest, middleware, settings = host.guest_processes(), host.pid(MIDDLEWARE), host.run(kept)
        host.install()
        assert all(host.pid(unit) not in (0, before) for unit, before in daemons.items())
        assert (host.guest_processes(), host.pid(MIDDLEWARE)) == (guest, middleware)
        assert host.run(kept) == settings

        host.run("systemctl reload lostwax-board")
        replaced = ("Backend", "tables")

        def upgraded():
            now = host.guest_processes()
            return all(now[name] != guest[name] for name in replaced) and now

        assert wait.until(upgraded, "new back ends", BOOT_TIMEOUT, 2)["qemu"] == guest["qemu"]

    def test_a_purge_keeps_all_data_for_the_next_install(self, host):
        host.redfish(f"{SYSTEM}/Actions/ComputerSystem.Reset", {"ResetType": "ForceOff"})
        host.run(f"systemctl stop {MIDDLEWARE}")
        data = "find /var/lib/lostwax/chunks /var/lib/lostwax-* /srv/volumes -type f | sort"
        before = host.run(data)
        host.run("dpkg --purge lostwax-images lostwax-board lostwax-hypervisor")
        assert host.run("systemctl list-units --no-legend --state=running 'lostwax-*'") == ""
        host.run("test ! -e /etc/lostwax/token; test ! -e /etc/default/lostwax-images")
        assert host.run(data) == before

        host.install()
        assert host.images("images/tiny")["name"] == "tiny"
        assert len(host.redfish("/redfish/v1/Storage/pool/Volumes")["Members"]) == 1

    def test_a_drop_in_allows_another_store_aoe_and_a_low_port(self, host):
        host.run(CHANGE_THE_UNIT)
        assert host.images("images/again", "--upload-file tiny.qcow2")["name"] == "again"
        assert host.run("ls /data/images") == "again"
        sockets = host.run("ss --all --numeric --processes --tcp --packet | grep lostwax-images")
        assert "127.0.0.1:809" in sockets
        assert ":aoe0" in sockets
