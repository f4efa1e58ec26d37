"""``openstack lostwax status``."""

import argparse
from collections.abc import Sequence
from typing import Any

from osc_lib.command import command
from osc_lib.exceptions import CommandError

from lostwax_client import base, columns, watch
from lostwax_client.api import Ironic


class ShowStatus(command.Lister):
    """Show how far the import and the copy of nodes' images are."""

    _epilog: Any = "Example: openstack lostwax status --watch node-0"
    _exit = watch.Exit.DONE

    def get_parser(self, prog_name: str) -> Any:
        """Describe the arguments."""
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "nodes",
            nargs="*",
            metavar="<node>",
            help="A node's name or UUID, or its instance's UUID (default: all Lostwax nodes)",
        )
        parser.add_argument(
            "--long", action="store_true", help="Add every setting and its source, and more"
        )
        base.add_json(parser)
        parser.add_argument(
            "--watch",
            action="store_true",
            help="First show progress on standard error, until there is nothing more to wait for. "
            "Exit with 0 if all is done, 1 if a node has failed, 3 if one cannot go on by itself, "
            "and 4 at the time-out",
        )
        parser.add_argument(
            "--timeout", type=base.seconds, metavar="<seconds>", help="Watch for this long at most"
        )
        parser.add_argument(
            "--interval",
            type=base.seconds,
            metavar="<seconds>",
            help=f"Time between two looks while watching (default: {base.INTERVAL_SECONDS})",
        )
        return parser

    def run(self, parsed_args: argparse.Namespace) -> int:
        """Print the nodes, and return the outcome of the watch."""
        return super().run(parsed_args) or int(self._exit)

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[Sequence[str], list[Any]]:
        """Return the columns and rows."""
        args = parsed_args
        if not args.watch and (args.timeout or args.interval):
            raise CommandError("--timeout and --interval need --watch.")
        chosen = columns.LONG if base.is_long(args) else columns.SHORT
        # A mistyped column must not come to light only after an hour's watch.
        self._generate_columns_and_selector(args, list(chosen))

        manager: Any = self.app.client_manager
        ironic: Ironic = manager.lostwax
        if args.watch:
            reports, self._exit = watch.follow(
                lambda: ironic.reports(args.nodes),
                self.app.stderr,
                named=bool(args.nodes),
                interval=args.interval or base.INTERVAL_SECONDS,
                timeout=args.timeout,
            )
        else:
            reports = ironic.reports(args.nodes)
        return list(chosen), [[cell(report) for cell in chosen.values()] for report in reports]
