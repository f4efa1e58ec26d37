"""Keep ``autodetect`` working for the nodes of other hardware types.

Its list of interfaces holds for the whole conductor, and Ironic 39 fails at the first one that a
node's type does not take. With ``lostwax`` in that list, those nodes could be neither deployed nor
cleaned.
"""

from typing import Any

from ironic.common import driver_factory, exception
from ironic.conductor.task_manager import TaskManager
from ironic.conf import CONF
from ironic.drivers.modules.autodetect import AutodetectDeploy

from lostwax_ironic import names

_stock_choice = AutodetectDeploy._create_switchable_interface


def mend() -> None:
    """Have ``autodetect`` pass over our interface where it does not fit."""
    AutodetectDeploy._create_switchable_interface = _choice


def _choice(autodetect: AutodetectDeploy, task: TaskManager) -> Any:
    hardware = driver_factory.get_hardware_type(task.node.driver)
    others = [name for name in CONF.autodetect_deploy_interfaces if name != names.SERVER]
    if not others or _takes_ours(hardware):
        return _stock_choice(autodetect, task)
    for name in others:
        interface = driver_factory.get_interface(hardware, "deploy", name)
        if is_suitable := interface.supports_deploy(task):
            break
    return interface, name, is_suitable


def _takes_ours(hardware: object) -> bool:
    try:
        driver_factory.get_interface(hardware, "deploy", names.SERVER)
    except exception.IncompatibleInterface:
        return False
    return True
