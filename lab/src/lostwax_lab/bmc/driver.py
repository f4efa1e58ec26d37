"""The systems driver that puts the lab's nodes behind sushy-tools."""

import threading

from sushy_tools import error
from sushy_tools.emulator.resources.systems.base import AbstractSystemsDriver

from lostwax_lab.bmc.boot import Enabled, Override, Target
from lostwax_lab.bmc.controller import Controller
from lostwax_lab.errors import LabError, NotRunningError
from lostwax_lab.machine.spec import NodeSpec
from lostwax_lab.paths import StateDir
from lostwax_lab.rack.network import SWITCHES


class QemuDriver(AbstractSystemsDriver):  # type: ignore[misc]
    """Serves whichever nodes the state folder holds at the time of a request."""

    driver = "<lostwax-lab>"

    def __init__(self, state: StateDir) -> None:
        self._state = state
        self._controllers: dict[NodeSpec, Controller] = {}
        self._lock = threading.Lock()

    @classmethod
    def initialize(cls, *_: object) -> type["QemuDriver"]:
        return cls

    def controller(self, identity: str) -> Controller:
        for spec in NodeSpec.load_all(self._state):
            if identity == spec.uuid:
                with self._lock:
                    return self._controllers.setdefault(spec, Controller(spec))
            if identity == spec.name:
                raise error.AliasAccessError(spec.uuid)
        raise error.NotFound(f"The rack has no node {identity}")

    @property
    def systems(self) -> list[str]:
        return [spec.uuid for spec in NodeSpec.load_all(self._state)]

    def uuid(self, identity: str) -> str:
        return self.controller(identity).spec.uuid

    def name(self, identity: str) -> str:
        return self.controller(identity).spec.name

    def get_power_state(self, identity: str) -> str:
        return "On" if self.controller(identity).powered else "Off"

    def set_power_state(self, identity: str, state: str) -> None:
        controller = self.controller(identity)
        try:
            match state:
                case "On" | "ForceOn":
                    controller.power_on()
                case "ForceOff":
                    controller.power_off()
                case "ForceRestart":
                    controller.restart()
                case "GracefulShutdown":
                    controller.send("system_powerdown")
                case "GracefulRestart":
                    controller.press_keys("ctrl", "alt", "delete")
                case "Nmi":
                    controller.send("inject-nmi")
                case _:
                    raise error.BadRequest(f"Reset type {state} is not supported")
        except NotRunningError as cause:
            raise error.Conflict(str(cause)) from cause
        except LabError as cause:
            raise error.FishyError(str(cause)) from cause

    def get_boot_device(self, identity: str) -> str:
        return self.controller(identity).override.target

    def set_boot_device(self, identity: str, boot_source: str) -> None:
        self.controller(identity).set_override(Override(Target(boot_source), Enabled.CONTINUOUS))

    def get_boot_mode(self, identity: str) -> str:
        return "UEFI"

    def get_secure_boot(self, identity: str) -> bool:
        return False

    def get_total_cpus(self, identity: str) -> int:
        return self.controller(identity).spec.hardware.cpus

    def get_total_memory(self, identity: str) -> float:
        return self.controller(identity).spec.hardware.memory_mib / 1024

    def get_nics(self, identity: str) -> list[dict[str, str]]:
        slot = self.controller(identity).spec.slot
        return [{"id": switch.mac(slot), "mac": switch.mac(slot)} for switch in SWITCHES]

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
