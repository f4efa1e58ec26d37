"""``openstack lostwax migrate``."""

import argparse
from collections.abc import Sequence
from typing import Any

from osc_lib.exceptions import CommandError

from lostwax_client import base, job
from lostwax_client.watch import Exit


class Migrate(base.TransferCommand):
    """Move an instance to another node while it runs."""

    _epilog: Any = "Example: openstack lostwax migrate node-0 --to node-1 --wait"

    def get_parser(self, prog_name: str) -> Any:
        """Describe the arguments."""
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "--to", metavar="<node>", help="The destination (default: an available, like node)"
        )
        parser.add_argument(
            "--cold",
            action="store_true",
            help="Shut the instance down, move its disk, and boot it: for any policy, and boards",
        )
        parser.add_argument(
            "--dry-run",
            action="store_true",
            help="Only have the two machines compared, and wait for the answer",
        )
        parser.add_argument(
            "--downtime", type=base.count, metavar="<milliseconds>", help="The pause to aim for"
        )
        parser.add_argument(
            "--cancel",
            action="store_true",
            help="End the node's transfer, of any kind, and wait. Exit with 1 if it was too late",
        )
        base.add_nova(parser)
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[Sequence[str], list[Any]]:
        """Return the columns and values."""
        args = parsed_args
        if args.cancel and (args.to or args.cold or args.dry_run or args.downtime):
            raise CommandError("--cancel takes none of --to, --cold, --dry-run and --downtime.")
        cloud, waits = base.cloud_of(self.app, args), base.patience_of(self.app, args)
        node = cloud.node(args.node)
        if not args.cancel:
            begun = job.migrate(
                cloud,
                node,
                to=cloud.node(args.to) if args.to else None,
                cold=args.cold,
                dry_run=args.dry_run,
                downtime_ms=args.downtime,
            )
            return self.see_through(begun, waits, to_the_end=args.wait or args.dry_run)

        found = job.running(cloud, node)
        if found is None:
            raise CommandError(f"{node.name} has no transfer to cancel.")
        cloud.provision(found.node, "abort")
        shown = self.see_through(found, waits, to_the_end=True)
        if self._exit is Exit.DONE:
            waits.say(f"{node.name}: it was too late, and the {found.kind} is done.")
            self._exit = Exit.FAILED
        elif self._exit is not Exit.TIMED_OUT:
            self._exit = Exit.DONE
        return shown
