"""One node's power, boot order and virtual CD."""

import threading
import time
from contextlib import suppress
from dataclasses import replace

from lostwax_lab.bmc import quirks
from lostwax_lab.bmc.boot import Enabled, Override, Target
from lostwax_lab.bmc.pending import Pending
from lostwax_lab.bmc.quirks import Quirk
from lostwax_lab.errors import LabError, NotRunningError
from lostwax_lab.machine import emulators, network_boot, qemu, secure_boot, storage, variables
from lostwax_lab.machine.qmp import Monitor
from lostwax_lab.machine.spec import NodeSpec


class Controller:
    """Power is the emulator's process. The override and the media outlast it.

    QEMU hands the firmware its boot order at each reset, whoever caused it. So the order is kept
    up to date in the running emulator, and a reset event uses up a one-time override. A reset
    that must change more than that order replaces the emulator.
    """

    def __init__(self, spec: NodeSpec) -> None:
        self.spec = spec
        self.override = Override()
        self.media: str | None = None
        self.media_url: str | None = None
        self.verify_certificate = False
        self.quirks = quirks.parse(spec.hardware.bmc_quirks)
        self.pending = Pending(spec)
        self.booted_securely = False
        self.lock = threading.RLock()
        self._emulator: emulators.Emulator | None = None

    @property
    def powered(self) -> bool:
        with self.lock:
            return self._emulator is not None and self._emulator.running

    def _monitor(self) -> Monitor:
        return Monitor(self.spec.socket(qemu.COMMANDS))

    def power_on(self) -> None:
        with self.lock:
            if not self.powered:
                self.spec.power_on_stamp.write_text(str(time.monotonic()))
                self._take_extra_reset()
                self._start()

    def _start(self) -> None:
        self.power_off()  # One that has ended by itself may have left something to close.
        self._prepare_firmware()
        self._emulator = emulators.start(self.spec)
        try:
            self.set_media(self.media)
            self.set_override(self.override)
            events = Monitor(self.spec.socket(qemu.EVENTS))
            self._emulator.mend()
            self.send("system_reset")
            # The reset, which reads the order, happens only after its command has returned.
            events.wait_for("RESET")
            self._use_up_override()
            threading.Thread(target=self._watch, args=[self._emulator, events], daemon=True).start()
            if not self.spec.incoming_mark.exists():
                self.send("cont")
        except LabError as error:
            self.power_off()
            lines = self.spec.emulator_log.read_text().splitlines()
            said = [line for line in lines if line.strip("=") and ": warning: " not in line][-1:]
            raise LabError(" ".join([f"The emulator did not start: {error}", *said])) from error

    def _prepare_firmware(self) -> None:
        spec, override = self.spec, self.override
        if override.from_network:
            uri = (override.http_uri or "") if override.target is Target.HTTP else None
            self.pending.edit_variables(lambda store: network_boot.put_first(store, spec, uri))
        self.pending.apply()
        self.booted_securely = spec.hardware.secure_boot and secure_boot.is_enabled(
            variables.load(spec.firmware_vars)
        )

    def power_off(self) -> None:
        with self.lock:
            if self._emulator:
                self._emulator.kill()

    def force_off(self) -> None:
        """As a client asks for it."""
        with self.lock:
            if Quirk.SLOW_POWER_OFF in self.quirks and self._emulator:
                timer = threading.Timer(quirks.SLOW_POWER_OFF_SECONDS, self._emulator.kill)
                timer.daemon = True
                timer.start()
            else:
                self.power_off()

    def restart(self) -> None:
        with self.lock:
            if not self.powered:
                self.power_on()
                return
            self._take_extra_reset()
            if not self._start_anew_if_needed():
                self.send("system_reset")

    def _start_anew_if_needed(self) -> bool:
        if needed := bool(self.pending) or self.override.from_network:
            self._start()
        return needed

    def send(self, command: str) -> None:
        with self._monitor() as monitor:
            monitor.execute(command)

    def press_keys(self, *names: str) -> None:
        with self._monitor() as monitor:
            keys = [{"type": "qcode", "data": name} for name in names]
            monitor.execute("send-key", {"keys": keys})

    def request_override(self, override: Override) -> None:
        """As a client asks for it."""
        if Quirk.OVERRIDE_ONCE in self.quirks and override.enabled is Enabled.CONTINUOUS:
            override = replace(override, enabled=Enabled.ONCE)
        if Quirk.IGNORE_OVERRIDE not in self.quirks:
            self.set_override(override)

    def set_override(self, override: Override) -> None:
        with self.lock:
            self.override = override
            with suppress(NotRunningError), self._monitor() as monitor:
                # No two devices may hold one index, not even for a moment.
                indexes = [(-1, storage.CDROM), (-1, storage.DISK), *enumerate(override.order)]
                for index, device in indexes:
                    setting = {"property": "bootindex", "value": index}
                    monitor.execute("qom-set", {"path": f"/machine/peripheral/{device}", **setting})

    def set_media(self, path: str | None) -> None:
        with self.lock:
            self.media = path
            with suppress(NotRunningError), self._monitor() as monitor:
                drive: dict[str, object] = {"id": storage.CDROM, "force": True}
                if path:
                    medium = {"filename": path, "format": "raw", "read-only-mode": "read-only"}
                    monitor.execute("blockdev-change-medium", drive | medium)
                else:
                    monitor.execute("eject", drive)

    def _watch(self, emulator: emulators.Emulator, monitor: Monitor) -> None:
        with monitor:
            for event in monitor.events():
                with self.lock:
                    if event == "RESET" and emulator.running and not self._start_anew_if_needed():
                        self._use_up_override()

    def _take_extra_reset(self) -> None:
        if Quirk.EXTRA_RESET in self.quirks:
            self._use_up_override()

    def _use_up_override(self) -> None:
        with self.lock:
            if (remaining := self.override.after_boot()) != self.override:
                self.set_override(remaining)
