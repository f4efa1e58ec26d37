"""A base server of a running lab."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from lostwax_lab import host, paths, wait
from lostwax_lab.boards import setup
from lostwax_lab.boards.api import BaseApi
from lostwax_lab.boards.slot import Slot
from lostwax_lab.boards.spec import DAEMON, BaseSpec
from lostwax_lab.errors import NotRunningError
from lostwax_lab.network import TENANT
from lostwax_lab.switch import fabric

if TYPE_CHECKING:
    from lostwax_lab.lab import Lab

_START_TIMEOUT = 120


class Base:
    """Its daemon and its cards are services of the lab, named as it and its boards are."""

    def __init__(self, lab: "Lab", spec: BaseSpec) -> None:
        self.lab = lab
        self.spec = spec
        self.name = spec.name
        self.slots = [Slot(self, slot) for slot in spec.slots]
        self.boards = [slot for slot in self.slots if slot.spec.is_board]
        self.vms = [slot for slot in self.slots if not slot.spec.is_board]
        self._recorder = f"{spec.name}-consoles"
        self._cabled = () if spec.equipment.vhost_user else spec.slots

    @property
    def api(self) -> BaseApi:
        return BaseApi(self.spec)

    def install(self) -> None:
        setup.write(self.spec)
        for slot in self._cabled:
            TENANT.add_port(slot.place)
            fabric.give_to_base(slot.port, self.name)
        for slot in self.spec.slots:
            self.spec.console_log(slot).touch()
        self.spec.save()
        try:
            self.boot()
        except BaseException:
            self.remove()
            raise

    def boot(self) -> None:
        """Start it anew, or after `crash`. The slots that were on come on again."""
        self.spec.runtime.mkdir()
        for board in self.boards:
            self.spec.card_flash(board.spec).mkdir(parents=True, exist_ok=True)
            self.spec.card_runtime(board.spec).mkdir(parents=True)
            self.lab.add_service(board.name, setup.card_command(self.spec, board.spec))
        self.lab.add_service(self._recorder, setup.recorder_command(self.spec))
        self._start_daemon()

    def _start_daemon(self) -> None:
        def answering() -> bool:
            self.lab.check_services()
            with suppress(NotRunningError):
                return all(slot.bmc.system()["Model"] for slot in self.slots)
            return False

        self.lab.add_service(self.name, setup.daemon_command(self.spec))
        log = self.lab.state.log(self.name)
        wait.until(answering, f"{self.name} to find its slots (see {log})", _START_TIMEOUT)

    @contextmanager
    def daemon_stopped(self) -> Iterator[None]:
        """Kill `lostwax-board` alone, and start it again afterwards."""
        self.lab.remove_service(self.name)
        try:
            yield
        finally:
            self._start_daemon()

    def restart_daemon(self) -> None:
        with self.daemon_stopped():
            pass

    def crash(self) -> None:
        """Kill all that runs on it, and lose what a reboot would. The host's page cache stays."""
        self.lab.remove_service(self.name)
        # Back ends first: with none left, no guest's last moments reach its volume.
        for find in (Slot.tables_pid, Slot.channel_pid, Slot.backend_pid, Slot.emulator_pid):
            for pid in filter(None, map(find, self.slots)):
                self.lab.kill(pid)
        for name in (*(board.name for board in self.boards), self._recorder):
            self.lab.remove_service(name)
        shutil.rmtree(self.spec.runtime, ignore_errors=True)

    def remove(self) -> None:
        """Take it out of the rack, with its pool unless another base shares that. Logs stay."""
        self.crash()
        for slot in self._cabled:
            TENANT.remove_port(slot.place)
        shutil.rmtree(self.spec.folder)
        if all(other.spec.pool != self.spec.pool for other in self.lab.bases().values()):
            shutil.rmtree(self.spec.pool)

    def sign_firmware(self, code: Path, version: str, image: Path) -> None:
        """Make an image that this base's boards take."""
        host.run(
            *(str(paths.program(DAEMON)), "sign-firmware", "--key", self.spec.firmware_key),
            *("--model", self.boards[0].bmc.system()["Model"], "--firmware-version", version),
            *(code, image),
        )
