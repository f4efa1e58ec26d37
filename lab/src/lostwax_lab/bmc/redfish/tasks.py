"""Tasks. Each is its own monitor, and answers 202 until it has ended."""

import flask

from lostwax_lab.bmc.controller import Controller
from lostwax_lab.bmc.pending import Task, TaskState
from lostwax_lab.bmc.redfish import common, sessions
from lostwax_lab.bmc.redfish.common import ROOT, Json, Reply

routes = flask.Blueprint("tasks", __name__)

_TASKS = f"{ROOT}/TaskService/Tasks"


def _owners() -> dict[str, Controller]:
    return {name: node for node in common.rack().controllers() for name in [*node.pending.tasks]}


def _describe(task: Task) -> Json:
    health = "Critical" if task.state is TaskState.FAILED else "OK"
    at = f"{_TASKS}/{task.id}"
    return common.resource(
        *("Task.v1_4_3", task.name, at),
        TaskState=task.state,
        TaskStatus=health,
        TaskMonitor=at,
        Messages=[common.message(task.message, health)],
    )


def accepted(task: Task) -> Reply:
    document = _describe(task)
    return document, 202, {"Location": document["TaskMonitor"]}


@routes.get(f"{ROOT}/TaskService")
def service() -> Json:
    return common.resource(
        "TaskService.v1_1_0", "Tasks", ServiceEnabled=True, **common.links("Tasks")
    )


@routes.get(_TASKS)
def listing() -> Json:
    return common.collection("Task", _owners())


@routes.get(f"{_TASKS}/<name>")
def one(name: str) -> Reply:
    task = sessions.admitted(common.member(_owners(), name)).pending.tasks[name]
    return accepted(task) if task.state is TaskState.PENDING else _describe(task)
