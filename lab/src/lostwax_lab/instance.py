"""An image deployed to a node through Ironic."""

import subprocess
import time
from ipaddress import IPv4Address
from typing import TYPE_CHECKING, Generic, Protocol, Self, TypeVar

from lostwax_lab import host, wait
from lostwax_lab.clients.http import Json
from lostwax_lab.errors import DeployError, GuestError, WaitError
from lostwax_lab.image import Image
from lostwax_lab.machine.console import HYPERVISOR_ERROR, LOGIN_PROMPT, Console
from lostwax_lab.network import TENANT
from lostwax_lab.node import Node
from lostwax_lab.openstack.compute import Server, server_on

if TYPE_CHECKING:
    from lostwax_lab.lab import Lab

BOOT_TIMEOUT = 600
COPY_TIMEOUT = 1800
LEAVE_TIMEOUT = 60
_SSH_FAILED = 255


class Machine(Protocol):
    """A node, or a slot of a base server."""

    lab: "Lab"
    name: str
    console: Console

    @property
    def tenant_mac(self) -> str: ...

    @property
    def tenant_address(self) -> IPv4Address: ...

    def record(self) -> Json: ...


M = TypeVar("M", bound=Machine)


def config_drive(node: Machine, hostname: str) -> Json:
    """A host name, the lab's ssh key and a static address on the tenant network."""
    key = node.lab.state.ssh_key.with_suffix(".pub").read_text().strip()
    link = {
        "id": "tenant",
        "type": "phy",
        "ethernet_mac_address": node.tenant_mac,
        "mtu": 1500,
    }
    network = {
        "id": "network0",
        "link": "tenant",
        "type": "ipv4",
        "ip_address": str(node.tenant_address),
        "netmask": str(TENANT.subnet.netmask),
        "routes": [],
    }
    return {
        "meta_data": {"hostname": hostname, "public_keys": {"lab": key}},
        "network_data": {"links": [link], "networks": [network], "services": []},
    }


def _is_over(status: Json) -> bool:
    return bool(status["completed"] and status["state"] == "revoked")


class Guest(Generic[M]):
    """What an instance is on any kind of machine."""

    def __init__(self, node: M, console: Console | None = None, user: str | None = None) -> None:
        """Without a `user`, ssh asks Ironic and Nova how to log in."""
        self.node = node
        self.console = console or node.console
        self.address = node.tenant_address
        self._user = user
        self._images = node.lab.images
        self._id: str | None = None
        self._earlier_id: str | None = None

    @classmethod
    def deploy(
        cls,
        node: M,
        image: Image,
        hostname: str | None = None,
        background_copy: bool = True,
        verb: str = "active",
        network_data: Json | None = None,
        drive: str | None = None,
        **more_info: object,
    ) -> Self:
        """Ask Ironic for the deployment, and return at once.

        `drive` replaces the lab's config drive, and `more_info` joins instance_info.
        """
        ironic, uuid = node.lab.ironic, node.record()["uuid"]
        instance_info = {
            "image_source": node.lab.publish(image.path, f"{image.sha256}.img"),
            "image_os_hash_algo": "sha256",
            "image_os_hash_value": image.sha256,
            "lostwax_background_copy": background_copy,
            **more_info,
        }
        ironic.set_field(uuid, "instance_info", instance_info)
        ironic.set_field(uuid, "extra/ssh_user", image.user)
        instance = cls(node, node.console.from_now(), image.user)
        instance._earlier_id = instance._recorded_id()
        usual = config_drive(node, hostname or node.name)
        if network_data is not None:
            usual["network_data"] = network_data
        ironic.provision(uuid, verb, configdrive=drive or usual)
        return instance

    def follow(self, node: M, console: Console | None = None) -> None:
        """The instance has moved to this node, with its address and keys, as a new deployment."""
        self.node, self.console = node, console or node.console.from_now()
        self._id = self._earlier_id = None

    def find_id(self) -> str | None:
        """The deployment's id, once the driver has made one."""
        if not self._id and (recorded := self._recorded_id()) != self._earlier_id:
            self._id = recorded
        return self._id

    def _recorded_id(self) -> str | None:
        recorded: str | None = self.node.record()["driver_internal_info"].get("lostwax_deployment")
        return recorded

    @property
    def id(self) -> str:
        return wait.until(self.find_id, "the driver to create a deployment", BOOT_TIMEOUT)

    def status(self) -> Json:
        """What the image service knows of the deployment."""
        return self._images.deployment(self.id)

    def fresh_status(self) -> Json:
        """The status, with a report that the hypervisor sent after this call began."""
        began = time.monotonic()

        def fresh() -> Json | None:
            elapsed = time.monotonic() - began
            status = self.status()
            report = status["hypervisor"]
            # The service may round the age down to whole seconds.
            return status if report and int(report["seconds_since_heard"]) + 1 <= elapsed else None

        return wait.until(fresh, "a report from the hypervisor", timeout=60)

    def set_background_copy(self, enabled: bool) -> None:
        self._images.set_background_copy(self.id, enabled)

    def raise_if_failed(self) -> Json:
        """Ironic's record of the node, unless the deployment has failed."""
        record = self.node.record()
        if record["provision_state"] == "deploy failed" and not record["reservation"]:
            said = self.console.lines_with(HYPERVISOR_ERROR)[-1:]
            raise DeployError("\n".join([f"The deployment failed: {record['last_error']}", *said]))
        return record

    def wait_until_active(self) -> None:
        def active() -> bool:
            return bool(self.raise_if_failed()["provision_state"] == "active")

        wait.until(active, "Ironic to call the node active", BOOT_TIMEOUT, interval=1)

    def wait_for_login(self) -> None:
        self.wait_until_active()
        self.console.wait_for(LOGIN_PROMPT, BOOT_TIMEOUT)

    def reboot(self) -> Console:
        """Reboot from inside, with no help from the BMC. Returns the new boot's console."""
        console = self.console.from_now()
        self.run("reboot -d 1 > /dev/null 2>&1 &")
        console.wait_for(LOGIN_PROMPT, BOOT_TIMEOUT)
        return console

    def _server(self) -> Server:
        if self._user:
            return Server(str(self.address), self._user)
        record = self.node.record()
        return server_on(self.node.lab.cloud, record) or Server(
            str(self.address), record["extra"].get("ssh_user", "root")
        )

    def ssh_command(self) -> list[str]:
        """Host keys go unchecked: each deployment makes new ones, and the network is ours."""
        server = self._server()
        options = (
            "BatchMode=yes",
            "ConnectTimeout=60",
            "IdentitiesOnly=yes",
            "LogLevel=ERROR",
            "StrictHostKeyChecking=no",
            "UserKnownHostsFile=/dev/null",
        )
        return [
            *(host.program("ssh"), "-F", "/dev/null", "-i", str(self.node.lab.state.ssh_key)),
            *(f"-o{option}" for option in options),
            f"{server.user}@{server.address}",
        ]

    def attempt(self, script: str, timeout: float = 300) -> subprocess.CompletedProcess[str]:
        """Run a shell script in the guest. It may fail, but ssh may not."""
        try:
            done = subprocess.run(
                [*self.ssh_command(), f"set -e; {script}"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=timeout,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise GuestError(f"`{script}` took over {timeout} s. {self.console.ending()}") from None
        if done.returncode == _SSH_FAILED:
            raise GuestError(f"ssh failed: {done.stderr.strip()}\n{self.console.ending()}")
        return done

    def run(self, script: str, timeout: float = 300) -> str:
        """Run a shell script in the guest, and return what it printed."""
        done = self.attempt(script, timeout)
        if done.returncode:
            raise GuestError(
                f"`{script}` exited with {done.returncode}: {done.stderr}{done.stdout}"
            )
        return done.stdout.strip()

    def wait_for_ssh(self, timeout: float = BOOT_TIMEOUT) -> None:
        """The login prompt may show before cloud-init has installed the key."""

        def lets_in() -> bool:
            try:
                self.run("true")
            except GuestError:
                return False
            return True

        wait.until(lets_in, f"ssh on {self.node.name}", timeout, interval=1)


class Instance(Guest[Node]):
    """One on a node, which the thin hypervisor boots and then leaves."""

    def has_left(self, status: Json) -> bool:
        """Whether the deployment is over, and the emulator finds no CPU under a hypervisor."""
        return _is_over(status) and not any(self.node.virtualized())

    def wait_until_left(self, timeout: float = COPY_TIMEOUT) -> None:
        try:
            wait.until(lambda: _is_over(self.status()), "the deployment to end", timeout, 1)
            wait.until(
                lambda: not any(self.node.virtualized()), "every CPU to leave", LEAVE_TIMEOUT
            )
        except WaitError as error:
            raise WaitError(
                f"{error} Virtualized: {self.node.virtualized()}. Status: {self.status()}\n"
                f"{self.console.ending()}"
            ) from None
