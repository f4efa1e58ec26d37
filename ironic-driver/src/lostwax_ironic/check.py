"""The inspect interfaces: the hypervisor's check mode, and then a stock inspection.

The node waits for its report in ``inspect wait``, and holds no conductor worker. Then Ironic is
asked to inspect it once more, and this time the stock interface does.
"""

import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ironic.common import exception, states
from ironic.conductor import inspection as ironic_inspection, utils as manager_utils
from ironic.conductor.task_manager import TaskManager
from ironic.drivers import base
from ironic.drivers.modules.inspector import agent
from ironic.drivers.modules.redfish import inspect as redfish_inspect
from oslo_log import log

from lostwax_ironic import (
    boot,
    client,
    inspection,
    management_nic,
    network,
    orphans,
    polling,
    power,
    record,
    request,
)
from lostwax_ironic.conf import CONF
from lostwax_ironic.errors import BadField, NotFound, ServiceError
from lostwax_ironic.inspection import Verdict
from lostwax_ironic.polling import RETRY_SECONDS
from lostwax_ironic.record_types import Check

LOG = log.getLogger(__name__)


class Watch:
    """Holds the periodic task, which must also see a node that has another interface by now."""

    @polling.over_nodes("waiting for a check", ["driver_internal_info"], record.check)
    def poll(self, task: TaskManager, manager: Any, context: Any) -> None:
        """Look once at a node with a check. Takes a task with a shared lock."""
        with polling.contained(task):
            run, state = record.check(task.node), task.node.provision_state
            is_waiting = state == states.INSPECTWAIT
            if run is None or state == states.INSPECTING or record.is_paused(task.node):
                return
            if is_waiting and not _is_over(run):
                return
            task.upgrade_lock(retry=False)
            if (record.check(task.node), task.node.provision_state) != (run, state):
                return
            if not is_waiting:
                # A conductor has died, or something was down when the inspection failed.
                _clean_up(task)
                return
            record.set_check(task.node, replace(run, is_due=True))
            task.process_event(
                "resume",
                callback=manager._spawn_worker,
                call_args=(ironic_inspection.inspect_hardware, task),
                err_handler=manager_utils.provisioning_error_handler,
            )


class CheckFirst(base.InspectInterface):
    """Goes before a stock inspect interface."""

    _poll_checks = Watch().poll

    def inspect_hardware(self, task: TaskManager) -> str:
        """Start the check, or go on after it."""
        run = record.check(task.node)
        verdict = _conclude(run) if run and run.is_due else None
        _clean_up(task)
        verdict = verdict or _start(task)
        if verdict is None:
            return str(states.INSPECTWAIT)
        inspection.store(task, verdict, _known_mac(task))
        return str(super().inspect_hardware(task))

    def abort(self, task: TaskManager) -> None:
        """End the check, or else the stock inspection. Ironic calls it after a failure too."""
        if record.check(task.node):
            # The periodic task makes up for an outage.
            with suppress(ServiceError):
                _clean_up(task)
        else:
            super().abort(task)


class LostwaxInspect(CheckFirst, redfish_inspect.RedfishInspect):
    """Check mode, and then ``redfish``."""


class LostwaxAgentInspect(CheckFirst, agent.AgentInspect):
    """Check mode, and then ``agent``."""


def _start(task: TaskManager) -> Verdict | None:
    """Boot the check, unless the node's settings rule that out."""
    node = task.node
    if reason := boot.obstacle(task) or request.of_machine(node) or network.obstacle(task):
        return _not_run(task, reason)
    try:
        management_nic.mac(task)
    except BadField as error:
        return _not_run(task, error)

    power.switch_off(task)
    service, creator = client.connect(), orphans.creator()
    credentials = polling.through_outages(lambda: service.create_check(node.uuid, creator))
    record.set_check(node, Check(credentials.deployment, since=time.time()))
    try:
        network.connect(task)
        task.driver.boot.prepare_check(task, credentials)
    except exception.InvalidParameterValue as error:
        _clean_up(task)
        return _not_run(task, error)
    manager_utils.node_power_action(task, states.POWER_ON)
    return None


def _known_mac(task: TaskManager) -> str | None:
    with suppress(BadField):
        return management_nic.find_mac(task)
    return None


def _not_run(task: TaskManager, why: Exception) -> Verdict:
    LOG.warning("The check mode does not run on node %s. %s", task.node.uuid, why)
    return Verdict(supported=None, reasons=(str(why),))


def _is_over(run: Check) -> bool:
    with suppress(ServiceError):
        deployment = client.connect().deployment(run.deployment)
        if deployment.state == "revoked" or deployment.error:
            return True
    return bool(time.time() - run.since > CONF.lostwax.contact_timeout)


def _conclude(run: Check) -> Verdict:
    deployment = polling.through_outages(lambda: client.connect().deployment(run.deployment))
    if deployment.check:
        return inspection.of_report(deployment.check)
    if deployment.error or deployment.state == "revoked":
        cause = deployment.error or "its deployment was revoked in the image service"
        raise exception.HardwareInspectionFailure(error=f"The check mode stopped: {cause}")
    silence = (
        f"the check mode sent no report within {CONF.lostwax.contact_timeout} s "
        "([lostwax]contact_timeout). Either neither Lostwax nor the firmware has a driver for the "
        f"management NIC, or that NIC does not reach {CONF.lostwax.wire_address}, or the node did "
        "not boot its media: its console tells which"
    )
    return Verdict(supported=False, reasons=(silence,))


def _clean_up(task: TaskManager) -> None:
    """End the node's check, if it has one. It stays on record until that has worked."""
    node = task.node
    run, cause = record.check(node), node.last_error
    if run is None:
        return
    try:
        record.set_check(node, replace(run, is_due=False))
        # The operator may have moved on during an outage, and the machine has other work then.
        if node.provision_state in (*states.INSPECTION_STATES, states.MANAGEABLE):
            power.switch_off(task)
            task.driver.boot.clean_up_check(task)
        with suppress(NotFound):
            client.connect().delete(run.deployment)
        record.set_check(node, None)
        network.after_hypervisor(task)
    except Exception:
        record.pause(node, RETRY_SECONDS)
        raise
    finally:
        # A power action clears last_error, which says why the inspection failed.
        node.last_error = cause
        node.save()
