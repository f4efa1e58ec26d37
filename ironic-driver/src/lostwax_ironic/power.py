"""The ``lostwax`` power interface, and a power-off that works with the stock one too.

Ironic takes Redfish's ``PoweringOff`` for off. A node that is switched on in that state may
refuse, or end up off, and a rebuild would start while the old instance still writes.
"""

import sushy
from ironic.common import exception, states
from ironic.conductor import task_manager, utils as manager_utils
from ironic.conductor.task_manager import TaskManager
from ironic.drivers.modules.redfish import management as redfish_management, power as redfish_power
from ironic.objects.node import Node

from lostwax_ironic import bmc, journal, record
from lostwax_ironic.conf import CONF
from lostwax_ironic.errors import Fenced, PowerTimeout, TransferInProgress

_ON = (sushy.PowerState.ON, sushy.PowerState.POWERING_ON)
_stock_action = manager_utils.node_power_action


class LostwaxPower(redfish_power.RedfishPower):
    """Redfish power that waits out a slow power-off, and spends no time before a request."""

    def get_power_state(self, task: TaskManager) -> str | None:
        """Ask the BMC."""
        state: str | None = redfish_power.GET_POWER_STATE_MAP.get(bmc.system(task.node).power_state)
        return state

    @task_manager.require_exclusive_lock
    def set_power_state(
        self, task: TaskManager, power_state: str, timeout: int | None = None
    ) -> None:
        """Change the power state, and wait until it is reached."""
        node = task.node
        if power_state == states.POWER_OFF and _is_failing_transfer(node):
            raise TransferInProgress(action="power the node off for a failed service step")
        _keep_fence(node, power_state)
        if power_state == states.POWER_ON:
            system = _wait_while(node, sushy.PowerState.POWERING_OFF)
            if isinstance(task.driver.management, redfish_management.RedfishManagement):
                task.driver.management.restore_boot_device(task, system)
            self._request(task, system, power_state, timeout)
            _wait_until_on(node, timeout)
            return

        if power_state == states.POWER_OFF:
            self._request(task, bmc.system(node), power_state, _off_seconds(timeout))
        else:
            super().set_power_state(task, power_state, timeout=timeout)
        if power_state in (states.POWER_OFF, states.SOFT_POWER_OFF):
            _wait_while(node, *_ON, sushy.PowerState.POWERING_OFF, timeout=timeout)

    @task_manager.require_exclusive_lock
    def reboot(self, task: TaskManager, timeout: int | None = None) -> None:
        """Power off, and on again."""
        if task.node.disable_power_off:
            super().reboot(task, timeout=timeout)
            return
        if self.get_power_state(task) == states.POWER_ON:
            self.set_power_state(task, states.POWER_OFF, timeout)
        self.set_power_state(task, states.POWER_ON, timeout)

    def _request(
        self, task: TaskManager, system: bmc.System, power_state: str, timeout: int | None
    ) -> None:
        try:
            system.reset_system(redfish_power.SET_POWER_STATE_MAP[power_state])
        except sushy.exceptions.SushyError:
            # The stock interface knows which vendors' refusals pass, and which mean "done".
            super().set_power_state(task, power_state, timeout=timeout)


def mend() -> None:
    """Have Ironic ask before it powers any node on, whichever interface its tenant has named."""
    manager_utils.node_power_action = _node_power_action


def _node_power_action(task: TaskManager, new_state: str, timeout: int | None = None) -> None:
    node = task.node
    try:
        _keep_fence(node, new_state)
    except Fenced as error:
        # As Ironic does when an interface refuses.
        node.target_power_state = states.NOSTATE
        manager_utils.node_history_record(node, event=str(error), error=True)
        node.save()
        raise
    _stock_action(task, new_state, timeout=timeout)


def force_off(node: Node) -> None:
    """Ask the BMC itself, which takes neither the node's lock nor its power interface."""
    system = bmc.system(node)
    if system.power_state is not sushy.PowerState.OFF:
        system.reset_system(sushy.ResetType.FORCE_OFF)


def switch_off(task: TaskManager) -> None:
    """Power the node off if it is not, and return when it really is."""
    node = task.node
    is_off = bmc.system(node).power_state is sushy.PowerState.OFF
    if is_off and node.power_state == states.POWER_OFF:
        # All that Ironic would do, after a slow look of its own.
        manager_utils.wipe_internal_info_on_power_off(node)
        node.save()
        return
    manager_utils.node_power_action(task, states.POWER_OFF, timeout=_off_seconds(None))
    _wait_while(node, sushy.PowerState.POWERING_OFF)


def is_seen_off(node: Node) -> bool:
    """Tell whether the BMC answers, and says that the node is off."""
    try:
        return bmc.system(node).power_state is sushy.PowerState.OFF
    except (exception.RedfishError, sushy.exceptions.SushyError):
        return False


def _keep_fence(node: Node, power_state: str) -> None:
    """Refuse to start a fenced instance's disk that its hypervisor would not be under."""
    if power_state in (states.POWER_OFF, states.SOFT_POWER_OFF):
        return
    fence, action = record.fence(node), "power the node on"
    if fence and fence.is_closed:
        cure = "its hypervisor fell silent, so wait until the operator has ended the maintenance"
        raise Fenced(action=action, cure=cure)
    if fence and not (record.needs_media(node) or journal.is_open(node)):
        raise Fenced(action=action, cure="its deployment has ended, so rebuild or undeploy it")


def _is_failing_transfer(node: Node) -> bool:
    """Tell the power-off of ``[conductor]poweroff_in_servicefail`` from any other."""
    is_failing = node.provision_state in (states.SERVICING, states.SERVICEFAIL)
    return is_failing and journal.is_requested(node)


def _off_seconds(timeout: int | None) -> int:
    return timeout or CONF.lostwax.power_off_timeout


def _wait_while(node: Node, *not_off: sushy.PowerState, timeout: int | None = None) -> bmc.System:
    seconds = _off_seconds(timeout)
    system = bmc.wait(node, lambda now: now.power_state not in not_off, seconds)
    if system.power_state in not_off:
        is_default = seconds == CONF.lostwax.power_off_timeout
        limit = "[lostwax]power_off_timeout" if is_default else "the request's timeout"
        raise PowerTimeout(wanted="off", seconds=seconds, limit=limit)
    return system


def _wait_until_on(node: Node, timeout: int | None) -> None:
    seconds = timeout or CONF.conductor.power_state_change_timeout
    if bmc.wait(node, lambda now: now.power_state in _ON, seconds).power_state not in _ON:
        limit = "the request's timeout" if timeout else "[conductor]power_state_change_timeout"
        raise PowerTimeout(wanted="on", seconds=seconds, limit=limit)
