"""Find the deploy steps that a streamed deployment has no place for.

No agent runs, and from the step ``deploy`` on the instance does. What is left is the BMC's work
before that.
"""

from collections.abc import Mapping
from typing import Any

from ironic.common import states
from ironic.conductor import steps as conductor_steps
from ironic.conductor.task_manager import TaskManager
from ironic.drivers.modules import agent
from ironic.objects.deploy_template import DeployTemplate

from lostwax_ironic.errors import Unsupported

DEPLOY_PRIORITY = 100
IMPORT_PRIORITY = 110

_FIRST = 2**31 - 1
_CONDUCTORS_OWN = (*conductor_steps.RESERVED_STEP_HANDLER_MAPPING, "hold", "wait")


def obstacle(task: TaskManager) -> Unsupported | None:
    """Look at the instance's templates, and at the request's steps once Ironic has stored them."""
    node = task.node
    traits = node.instance_info.get("traits")
    is_listed = traits and isinstance(traits, list)
    templates = DeployTemplate.list_by_names(task.context, traits) if is_listed else []
    wanted = [step for template in templates for step in template.steps]
    if node.provision_state == states.DEPLOYING:
        wanted += node.driver_internal_info.get("user_deploy_steps") or []
    return next(filter(None, (_of_step(task, step) for step in wanted)), None)


def in_order(task: TaskManager, ours: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Put the import, which reports an obstacle, ahead of all steps if there is one."""
    if obstacle(task) is None:
        return ours
    return [
        {**step, "priority": _FIRST} if step["step"] == "import_image" else step for step in ours
    ]


def _of_step(task: TaskManager, step: Mapping[str, Any]) -> Unsupported | None:
    if step.get("execute_on_child_nodes") or step["step"] in _CONDUCTORS_OWN:
        return None
    name, priority = conductor_steps.step_id(step), int(step["priority"])
    if name == "deploy.import_image" and priority > DEPLOY_PRIORITY:
        return None
    if not _is_out_of_band(task, step):
        return Unsupported(
            what=f"the deploy step {name}, which is not one for the BMC",
            cure="leave it out, or use the deploy interface direct, or autodetect",
        )
    if 0 < priority <= DEPLOY_PRIORITY:
        return Unsupported(
            what=f"the deploy step {name} at priority {priority}, when the instance runs already",
            cure=f"give it a priority above {DEPLOY_PRIORITY}",
        )
    return None


def _is_out_of_band(task: TaskManager, step: Mapping[str, Any]) -> bool:
    interface = getattr(task.driver, step["interface"])
    if step["interface"] == "deploy" or isinstance(interface, agent.AgentRAID):
        return False
    return bool(conductor_steps.find_step(interface.deploy_steps, step))
