"""Changes that wait for a node's next boot."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum

from lostwax_lab.machine import bios, raid, variables
from lostwax_lab.machine.spec import NodeSpec
from lostwax_lab.machine.variables import Variables

Edit = Callable[[Variables], None]


class TaskState(StrEnum):
    PENDING = "Pending"
    COMPLETED = "Completed"
    FAILED = "Exception"


@dataclass
class Task:
    name: str
    state: TaskState = TaskState.PENDING
    message: str = "It waits for the node's next boot."
    id: str = field(default_factory=lambda: uuid.uuid4().hex)


class Pending:
    """A running emulator holds its flash and disks open, so they change between two of them."""

    def __init__(self, spec: NodeSpec) -> None:
        self.bios: bios.Values = {}
        self.tasks: dict[str, Task] = {}
        """Those that have ended, too."""
        self._spec = spec
        self._edits: list[Edit] = []
        self._jobs: list[tuple[Task, Callable[[], None]]] = []
        self._volumes: list[raid.Volume] | None = None

    def __bool__(self) -> bool:
        return bool(self.bios or self._edits or self._jobs)

    def variables(self) -> Variables:
        """As the next boot will find them."""
        store = variables.load(self._spec.firmware_vars)
        for edit in self._edits:
            edit(store)
        return store

    def edit_variables(self, edit: Edit) -> None:
        """Raises LabError, and changes nothing, if the result would not fit."""
        store = self.variables()
        edit(store)
        variables.render(self._spec.firmware_vars, store)
        self._edits.append(edit)

    def volumes(self) -> list[raid.Volume]:
        """As the next boot will find them."""
        return raid.load(self._spec) if self._volumes is None else self._volumes

    def create_volume(self, volume: raid.Volume) -> Task:
        self._volumes = [*self.volumes(), volume]
        return self.schedule(f"Create {volume.name}", lambda: raid.create(self._spec, volume))

    def delete_volume(self, volume: raid.Volume) -> Task:
        self._volumes = [other for other in self.volumes() if other != volume]
        return self.schedule(f"Delete {volume.name}", lambda: raid.delete(self._spec, volume))

    def schedule(self, name: str, job: Callable[[], None]) -> Task:
        task = self.remember(Task(name))
        self._jobs.append((task, job))
        return task

    def remember(self, task: Task) -> Task:
        self.tasks[task.id] = task
        return task

    def apply(self) -> None:
        """Only while no emulator runs."""
        if self._edits:
            variables.save(self._spec.firmware_vars, self.variables())
        if self.bios:
            bios.save(self._spec, bios.load(self._spec) | self.bios)
        for task, job in self._jobs:
            try:
                job()
            except OSError as error:
                task.state, task.message = TaskState.FAILED, str(error)
            else:
                task.state, task.message = TaskState.COMPLETED, "It is done."
        self.bios, self._edits, self._jobs, self._volumes = {}, [], [], None
