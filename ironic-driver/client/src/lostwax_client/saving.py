"""``openstack lostwax checkpoint``, ``restore`` and ``snapshot``."""

import argparse
from collections.abc import Sequence
from typing import Any

from osc_lib.command import command
from osc_lib.exceptions import CommandError

from lostwax_client import base, columns, job
from lostwax_client.checked import printable
from lostwax_client.operations import Node, Operations
from lostwax_client.patience import Patience

_Shown = tuple[Sequence[str], list[Any]]


class CreateCheckpoint(base.TransferCommand):
    """Save a running instance's memory, devices and disk in the image service."""

    def get_parser(self, prog_name: str) -> Any:
        """Describe the arguments."""
        parser = super().get_parser(prog_name)
        parser.add_argument("name", metavar="<name>", help="The new checkpoint's name")
        parser.add_argument(
            "--downtime", type=base.count, metavar="<milliseconds>", help="The pause to aim for"
        )
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> _Shown:
        """Return the columns and values."""
        args, cloud = parsed_args, base.cloud_of(self.app, parsed_args)
        arguments = {"name": args.name, "downtime_ms": args.downtime}
        begun = job.start(cloud, cloud.node(args.node), "checkpoint", arguments)
        return self.see_through(begun, base.patience_of(self.app, args), to_the_end=args.wait)


class ListCheckpoints(command.Lister):
    """List the checkpoints in the image service."""

    def get_parser(self, prog_name: str) -> Any:
        """Describe the arguments."""
        parser = super().get_parser(prog_name)
        base.add_json(parser)
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> _Shown:
        """Return the columns and rows."""
        return columns.of_checkpoints(base.cloud_of(self.app, parsed_args).checkpoints())


class DeleteCheckpoints(command.Command):
    """Delete checkpoints from the image service."""

    def get_parser(self, prog_name: str) -> Any:
        """Describe the arguments."""
        parser = super().get_parser(prog_name)
        parser.add_argument("names", nargs="+", metavar="<name>", help="A checkpoint's name")
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        """Delete them in turn."""
        cloud = base.cloud_of(self.app, parsed_args)
        for name in parsed_args.names:
            cloud.delete_checkpoint(name)


class Snapshot(base.TransferCommand):
    """Make an image of an instance's disk, which deploys as lostwax://<name>."""

    def get_parser(self, prog_name: str) -> Any:
        """Describe the arguments."""
        parser = super().get_parser(prog_name)
        parser.add_argument("name", metavar="<name>", help="The new image's name")
        parser.add_argument(
            "--cold",
            action="store_true",
            help="Shut the instance down meanwhile: for any policy, and for clean file systems",
        )
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> _Shown:
        """Return the columns and values."""
        args, cloud = parsed_args, base.cloud_of(self.app, parsed_args)
        arguments = {"name": args.name, "cold": args.cold}
        begun = job.start(cloud, cloud.node(args.node), "snapshot", arguments)
        return self.see_through(begun, base.patience_of(self.app, args), to_the_end=args.wait)


class Restore(base.TransferCommand):
    """Resume a checkpoint on an available node, or in place of an active node's instance."""

    def get_parser(self, prog_name: str) -> Any:
        """Describe the arguments."""
        parser = super().get_parser(prog_name)
        parser.add_argument("name", metavar="<name>", help="The checkpoint's name")
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> _Shown:
        """Return the columns and values."""
        args = parsed_args
        cloud, waits = base.cloud_of(self.app, args), base.patience_of(self.app, args)
        node = cloud.node(args.node)
        if node.is_board:
            raise CommandError(f"{node.name} is a board, which has no hypervisor to resume under.")
        if node.state == "available":
            node = _occupy(cloud, waits, node, args.name)
        begun = job.start(cloud, node, "restore", {"name": args.name})
        return self.see_through(begun, waits, to_the_end=args.wait)


def _occupy(cloud: Operations, waits: Patience, node: Node, name: str) -> Node:
    """Make a node ``active`` with no instance, since only such a one takes service steps."""
    checkpoint = next((each for each in cloud.checkpoints() if each["name"] == name), None)
    if checkpoint is None:
        raise CommandError(
            f"There is no checkpoint {printable(name)}: see `openstack lostwax checkpoint list`."
        )
    if node.instance_uuid:
        raise CommandError(f"{node.name} is reserved for the instance {node.instance_uuid}.")
    waits.say(f"{node.name}: taking it from the pool. Undeploy it to give it back.")
    cloud.provision(node, "manage")
    # Ironic would adopt a node that has autodetect with another interface.
    fields = {"deploy_interface": "lostwax", "instance_info/project_id": checkpoint["owner"]}
    cloud.change(node, {path: value for path, value in fields.items() if value})
    cloud.provision(node, "adopt")
    while (node := cloud.node(node.uuid)).state == "adopting" and waits.pause():
        pass
    if node.state != "active":
        raise CommandError(f"{node.name} is {node.state}. {node.last_error or ''}".rstrip())
    return node
