"""``openstack lostwax drain``.

All that it must remember is on the nodes. Each is *retired* until its turn is over: Ironic then
keeps it out of the pool after cleaning, so no tenant lands on it, by a migration or otherwise.
"""

import argparse
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from osc_lib.command import command
from osc_lib.exceptions import CommandError

from lostwax_client import base, job, patience
from lostwax_client.operations import Node, Operations
from lostwax_client.patience import Patience
from lostwax_client.watch import Exit

_MARK = "lostwax_drain"
_AGAIN = "Run the same command again to go on."
_AT_REST = ("active", "available", "manageable")
_BUSY = ("servicing", "service wait", "deleting", "cleaning", "clean wait")


class Stopped(Exception):
    """The drain cannot go on for now."""

    def __init__(self, node: Node, reason: str, code: Exit = Exit.FAILED) -> None:
        super().__init__(f"{node.name}: {reason.rstrip('.')}.")
        self.code = code


class Drain(command.Lister):
    """Move the tenants off nodes, update their firmware if asked, and return them to the pool."""

    _epilog: Any = f"Ctrl-C starts nothing more, and what has begun goes on. {_AGAIN}"
    _exit = Exit.DONE

    def get_parser(self, prog_name: str) -> Any:
        """Describe the arguments."""
        parser = super().get_parser(prog_name)
        parser.add_argument("nodes", nargs="+", metavar="<node>", help="A node's name or UUID")
        parser.add_argument(
            "--batch",
            type=base.count,
            default=1,
            metavar="<count>",
            help="Nodes to work on at a time, which takes as many free ones (default: 1)",
        )
        parser.add_argument(
            "--firmware",
            type=_firmware,
            nargs="+",
            action="extend",
            default=[],
            metavar="<component>=<url>",
            help="What to install on each node once it is empty, such as bios=https://...",
        )
        parser.add_argument(
            "--cold",
            action="store_true",
            help="Move the instances that have no resident hypervisor too, by shutting them down",
        )
        base.add_waiting(parser)
        base.add_nova(parser)
        base.add_json(parser)
        return parser

    def run(self, parsed_args: argparse.Namespace) -> int:
        """Print the nodes, and return the outcome."""
        return super().run(parsed_args) or int(self._exit)

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[Sequence[str], list[Any]]:
        """Return the columns and rows."""
        args = parsed_args
        cloud, waits = base.cloud_of(self.app, args), base.patience_of(self.app, args)
        nodes = list({node.uuid: node for node in map(cloud.node, args.nodes)}.values())
        wish = json.dumps([sorted(node.uuid for node in nodes), args.firmware])
        name = hashlib.sha256(wish.encode()).hexdigest()[:16]
        work = _Work(cloud, waits, name, args.firmware, args.cold)
        try:
            work.run(nodes, args.batch)
        except Stopped as stop:
            waits.say(f"{stop} {_AGAIN}")
            self._exit = stop.code
        except KeyboardInterrupt:
            waits.say(f"What has begun goes on, and the other nodes stay retired. {_AGAIN}")
            raise
        rows = [
            (node.name, node.state, not self._exit or work.is_done(node))
            for node in (cloud.node(each.uuid) for each in nodes)
        ]
        return ("Node", "Provision State", "Drained"), rows


@dataclass(frozen=True)
class _Work:
    cloud: Operations
    waits: Patience
    name: str
    """The same for the same nodes and firmware, and so tells this drain's marks from others'."""
    firmware: list[dict[str, str]]
    cold: bool

    def is_done(self, node: Node) -> bool:
        return bool(node.extra.get(_MARK) == {"id": self.name, "done": True})

    def run(self, nodes: list[Node], size: int) -> None:
        waiting = [node for node in nodes if not self.is_done(node)]
        for node in waiting:
            self._check(node)
        for node in waiting:
            self._set_aside(node)
        self._provide([node for node in nodes if self.is_done(node)])

        # The empty ones first: they make room.
        empty = [node for node in waiting if node.state not in ("active", *_BUSY[:2])]
        for group in (empty, [node for node in waiting if node not in empty]):
            for start in range(0, len(group), size):
                batch = group[start : start + size]
                self._empty(batch)
                self._update(batch)
                self._return(batch)
        for node in nodes:
            self.cloud.change(node, {f"extra/{_MARK}": None})

    def _check(self, node: Node) -> None:
        if _MARK not in node.extra:
            if node.state not in _AT_REST:
                raise CommandError(f"{node.name} is {node.state}: wait, or leave it out.")
            if node.is_retired:
                raise CommandError(f"{node.name} is retired, and a drain would undo that.")
        if node.is_board and self.firmware:
            cure = "leave --firmware out, and use the UpdateService of its base"
            raise CommandError(f"{node.name} is a board, whose firmware Ironic cannot set: {cure}.")
        if node.state == "active" and not (node.is_resident or self.cold):
            cure = "add --cold, which shuts it down"
            raise CommandError(f"The instance on {node.name} has no resident hypervisor: {cure}.")

    def _set_aside(self, node: Node) -> None:
        if node.state == "available":
            self.cloud.provision(node, "manage")
        if not node.is_retired:
            reason = "It is being drained by `openstack lostwax drain`"
            mark = {"id": self.name, "done": False}
            fields = {"retired": True, "retired_reason": reason, f"extra/{_MARK}": mark}
            self.cloud.change(node, fields)

    def _empty(self, batch: list[Node]) -> None:
        jobs = []
        for node in (self.cloud.node(each.uuid) for each in batch):
            if found := job.running(self.cloud, node):
                jobs.append(found)
            elif node.state == "active":
                # Its hypervisor may have left since the check.
                cold = self.cold and not node.is_resident
                jobs.append(job.migrate(self.cloud, node, cold=cold))
        for each, transfer in zip(jobs, self.waits.follow(jobs), strict=True):
            if code := patience.exit_of(transfer):
                raise Stopped(each.node, transfer.error or "it is still being moved", code)
        self._await(batch, "manageable")

    def _update(self, batch: list[Node]) -> None:
        if not self.firmware:
            return
        step = {"interface": "firmware", "step": "update", "args": {"settings": self.firmware}}
        for node in batch:
            self.waits.say(f"{node.name}: updating the firmware")
            self.cloud.provision(node, "clean", clean_steps=[step])
        self._await(batch, "manageable")

    def _return(self, batch: list[Node]) -> None:
        for node in batch:
            mark = {"id": self.name, "done": True}
            self.cloud.change(node, {"retired": False, f"extra/{_MARK}": mark})
        self._provide(batch)

    def _provide(self, nodes: list[Node]) -> None:
        now = [self.cloud.node(node.uuid) for node in nodes]
        for node in now:
            if node.state == "manageable":
                self.waits.say(f"{node.name}: returning to the pool")
                self.cloud.provision(node, "provide")
        # A tenant may take one at once.
        wanted = ("available", "deploying", "wait call-back", "active")
        self._await(now, *wanted)

    def _await(self, nodes: list[Node], *wanted: str) -> None:
        for each in nodes:
            while (node := self.cloud.node(each.uuid)).state not in wanted or node.is_locked:
                if node.state not in _BUSY and not node.is_locked:
                    raise Stopped(node, f"it is {node.state}. {node.last_error or ''}".rstrip())
                if not self.waits.pause():
                    raise Stopped(node, f"it is still in {node.state}", Exit.TIMED_OUT)


def _firmware(text: str) -> dict[str, str]:
    component, _, url = text.partition("=")
    if not (component and "://" in url):
        raise argparse.ArgumentTypeError(f"{text!r} is not like bios=https://example.com/bios.bin")
    return {"component": component, "url": url}
