"""Have Ironic ask at the start and at the end of every instance.

A tenant may name other interfaces in ``instance_info``, and none of ours would then be asked.
"""

from typing import Any

from ironic.common import exception
from ironic.conductor import cleaning, deployments
from ironic.conductor.task_manager import TaskManager

from lostwax_ironic import fence_wish, record, tables
from lostwax_ironic.fence import admission
from lostwax_ironic.record_types import Tables

_stock_validation = deployments.validate_node
_stock_cleaning = cleaning.do_node_clean


def mend() -> None:
    """Come before each deployment, and each cleaning, which also follows every undeploy."""
    deployments.validate_node = _validate_node
    cleaning.do_node_clean = _do_node_clean


def _validate_node(task: TaskManager, event: str = "deploy") -> None:
    _stock_validation(task, event=event)
    try:
        if fence_wish.is_wanted(task.node) and (found := admission.obstacle(task.node)):
            raise found
        tables.check(task.node)
        if event == "deploy":
            tables.admit(task)
    except exception.InvalidParameterValue as error:
        # Only Ironic's own exceptions reach the API's caller with their text.
        raise exception.InstanceDeployFailure(str(error), code=error.code) from None


def _do_node_clean(task: TaskManager, *args: Any, **kwargs: Any) -> Any:
    node = task.node
    record.set_tables(node, Tables())
    # One whose deployment lives goes with that.
    if record.lapsed_fence(node.driver_internal_info):
        record.set_fence(node, None)
    return _stock_cleaning(task, *args, **kwargs)
