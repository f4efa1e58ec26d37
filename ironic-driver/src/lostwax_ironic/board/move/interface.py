"""What cold migration adds to the deploy interface."""

from ironic.common import states
from ironic.conductor.task_manager import TaskManager

from lostwax_ironic import journal, names
from lostwax_ironic.board.deploy import VolumeDeploy
from lostwax_ironic.board.move import admission, destination, source, undeploy
from lostwax_ironic.errors import Refused
from lostwax_ironic.journal import Role
from lostwax_ironic.transfer import service_steps, watch


class MoveSteps(service_steps.TransferSteps, VolumeDeploy):
    """Has the service steps of a server, so as to refuse by name all but a cold migration."""

    _admit = staticmethod(admission.admit)

    def __init__(self) -> None:
        super().__init__()
        parts = {Role.SOURCE: source.look, Role.DESTINATION: destination.look}
        watch.register(names.BOARD, parts)

    def validate(self, task: TaskManager) -> None:
        """Refuse a rebuild, which would make a second volume while the first is on its way."""
        entry = journal.read(task.node)
        if entry and entry.volume:
            raise Refused(problem="The node has a part in a migration", cure="wait for its end")
        super().validate(task)

    def clean_up(self, task: TaskManager) -> None:
        """End a move before the tear-down."""
        if task.node.provision_state == states.DELETING:
            undeploy.make_way(task)
        elif journal.is_open(task.node):
            # Ironic's time-out has struck a destination, which may have the volume by now.
            return
        super().clean_up(task)

    def tear_down(self, task: TaskManager) -> str:
        """Erase a volume that was on its way too, but never one that has arrived."""
        entry = journal.read(task.node)
        if not (entry and entry.volume):
            return str(super().tear_down(task))
        undeploy.recall(task.node, entry.volume)
        state = str(super().tear_down(task))
        journal.put(task.node, None)
        task.node.save()
        return state
