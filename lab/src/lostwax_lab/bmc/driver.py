"""The rack's nodes, by the ids that Redfish knows them by."""

import threading
from collections.abc import Callable
from contextlib import suppress

from werkzeug.exceptions import BadRequest, Conflict, InternalServerError, NotFound

from lostwax_lab.bmc.boot import Enabled, Override, Target
from lostwax_lab.bmc.controller import Controller
from lostwax_lab.errors import LabError, NotRunningError
from lostwax_lab.machine.spec import NodeSpec
from lostwax_lab.paths import StateDir

RESETS: dict[str, Callable[[Controller], None]] = {
    "On": Controller.power_on,
    "ForceOn": Controller.power_on,
    "ForceOff": Controller.force_off,
    "ForceRestart": Controller.restart,
    "GracefulShutdown": lambda node: node.send("system_powerdown"),
    "GracefulRestart": lambda node: node.press_keys("ctrl", "alt", "delete"),
    "Nmi": lambda node: node.send("inject-nmi"),
}


class QemuDriver:
    """Serves whichever nodes the state folder holds at the time of a request."""

    driver = "<lostwax-lab>"

    def __init__(self, state: StateDir) -> None:
        self._state = state
        self._controllers: dict[tuple[NodeSpec, int], Controller] = {}
        self._lock = threading.Lock()

    @classmethod
    def initialize(cls, *_: object) -> type["QemuDriver"]:
        return cls

    def controllers(self) -> list[Controller]:
        """A node that is racked again, though just like the last, gets a new one."""
        with self._lock:
            racked = {}
            for spec in NodeSpec.load_all(self._state):
                with suppress(FileNotFoundError):
                    key = (spec, spec.description.stat().st_mtime_ns)
                    racked[key] = self._controllers.get(key) or Controller(spec)
            self._controllers = racked
            return list(racked.values())

    def controller(self, identity: str) -> Controller:
        for controller in self.controllers():
            if identity in (controller.spec.uuid, controller.spec.name):
                return controller
        raise NotFound(f"The rack has no node {identity}")

    @property
    def systems(self) -> list[str]:
        return [controller.spec.uuid for controller in self.controllers()]

    def uuid(self, identity: str) -> str:
        return self.controller(identity).spec.uuid

    def name(self, identity: str) -> str:
        return self.controller(identity).spec.name

    def get_power_state(self, identity: str) -> str:
        return "On" if self.controller(identity).powered else "Off"

    def set_power_state(self, identity: str, state: str) -> None:
        controller = self.controller(identity)
        if state not in RESETS:
            raise BadRequest(f"Reset type {state} is not supported. Use: {', '.join(RESETS)}")
        try:
            RESETS[state](controller)
        except NotRunningError as cause:
            raise Conflict(str(cause)) from cause
        except LabError as cause:
            raise InternalServerError(str(cause)) from cause

    def get_boot_device(self, identity: str) -> str:
        return self.controller(identity).override.target

    def set_boot_device(self, identity: str, boot_source: str) -> None:
        self.controller(identity).set_override(Override(Target(boot_source), Enabled.CONTINUOUS))

    def get_boot_mode(self, identity: str) -> str:
        return "UEFI"

    def get_secure_boot(self, identity: str) -> bool:
        controller = self.controller(identity)
        return controller.powered and controller.booted_securely

    def get_total_cpus(self, identity: str) -> int:
        return self.controller(identity).spec.hardware.cpus

    def get_total_memory(self, identity: str) -> float:
        return self.controller(identity).spec.hardware.memory_mib / 1024

    def get_nics(self, identity: str) -> list[dict[str, str]]:
        spec = self.controller(identity).spec
        return [{"id": nic.mac, "mac": spec.mac(nic)} for nic in spec.nics]

    def get_boot_image(self, identity: str, device: str) -> tuple[str | None, bool, bool]:
        media = self.controller(identity).media
        return media, True, media is not None

    def set_boot_image(
        self,
        identity: str,
        device: str,
        boot_image: str | None = None,
        write_protected: bool = True,
    ) -> None:
        self.controller(identity).set_media(boot_image)
