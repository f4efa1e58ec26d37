"""One node's power, boot order and virtual CD."""

import threading
import time
from contextlib import suppress

from lostwax_lab.bmc.boot import Override
from lostwax_lab.errors import LabError, NotRunningError
from lostwax_lab.machine import qemu, storage
from lostwax_lab.machine.qmp import Monitor
from lostwax_lab.machine.spec import NodeSpec


class Controller:
    """Power is the emulator's process. The override and the media outlast it.

    QEMU hands the firmware its boot order at each reset, whoever caused it. So the order is kept
    up to date in the running emulator, and a reset event uses up a one-time override.
    """

    def __init__(self, spec: NodeSpec) -> None:
        self.spec = spec
        self.override = Override()
        self.media: str | None = None
        self._emulator: qemu.Emulator | None = None
        self._lock = threading.RLock()

    @property
    def powered(self) -> bool:
        return self._emulator is not None and self._emulator.running

    def _monitor(self) -> Monitor:
        return Monitor(self.spec.socket(qemu.COMMANDS))

    def power_on(self) -> None:
        with self._lock:
            if self.powered:
                return
            self.spec.power_on_stamp.write_text(str(time.monotonic()))
            self._emulator = qemu.Emulator(self.spec)
            try:
                self.set_media(self.media)
                self.set_override(self.override)
                events = Monitor(self.spec.socket(qemu.EVENTS))
                self.send("system_reset")
                # The reset, which reads the order, happens only after its command has returned.
                events.wait_for("RESET")
                self._use_up_override()
                threading.Thread(target=self._watch, args=[events], daemon=True).start()
                self.send("cont")
            except LabError as error:
                self.power_off()
                lines = self.spec.emulator_log.read_text().splitlines()
                said = [line for line in lines if ": warning: " not in line][-1:]
                raise LabError(" ".join([f"The emulator did not start: {error}", *said])) from error

    def power_off(self) -> None:
        with self._lock:
            if self._emulator:
                self._emulator.kill()

    def restart(self) -> None:
        with self._lock:
            if self.powered:
                self.send("system_reset")
            else:
                self.power_on()

    def send(self, command: str) -> None:
        with self._monitor() as monitor:
            monitor.execute(command)

    def press_keys(self, *names: str) -> None:
        with self._monitor() as monitor:
            keys = [{"type": "qcode", "data": name} for name in names]
            monitor.execute("send-key", {"keys": keys})

    def set_override(self, override: Override) -> None:
        with self._lock:
            self.override = override
            with suppress(NotRunningError), self._monitor() as monitor:
                # No two devices may hold one index, not even for a moment.
                indexes = [(-1, storage.CDROM), (-1, storage.DISK), *enumerate(override.order)]
                for index, device in indexes:
                    setting = {"property": "bootindex", "value": index}
                    monitor.execute("qom-set", {"path": f"/machine/peripheral/{device}", **setting})

    def set_media(self, path: str | None) -> None:
        with self._lock:
            self.media = path
            with suppress(NotRunningError), self._monitor() as monitor:
                drive: dict[str, object] = {"id": storage.CDROM, "force": True}
                if path:
                    medium = {"filename": path, "format": "raw", "read-only-mode": "read-only"}
                    monitor.execute("blockdev-change-medium", drive | medium)
                else:
                    monitor.execute("eject", drive)

    def _watch(self, monitor: Monitor) -> None:
        with monitor:
            for event in monitor.events():
                if event == "RESET":
                    self._use_up_override()

    def _use_up_override(self) -> None:
        with self._lock:
            if (remaining := self.override.after_boot()) != self.override:
                self.set_override(remaining)
