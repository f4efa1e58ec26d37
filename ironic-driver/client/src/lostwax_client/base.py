"""What the operator's commands share."""

import argparse
import math
from collections.abc import Sequence
from typing import Any

import openstack
from osc_lib.command import command

from lostwax_client import columns, patience
from lostwax_client.job import Job
from lostwax_client.operations import Operations
from lostwax_client.patience import Patience
from lostwax_client.transfer import Transfer
from lostwax_client.watch import Exit

INTERVAL_SECONDS = 2


def seconds(text: str) -> float:
    """Read an argument that is a time."""
    try:
        if 0 < (value := float(text)) < math.inf:
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")


def count(text: str) -> int:
    """Read an argument that is a whole number."""
    if not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def add_json(parser: argparse.ArgumentParser) -> None:
    """Add ``--json``."""
    parser.add_argument(
        "--json", action="store_const", const="json", dest="formatter", help="The same as -f json"
    )


def is_long(args: argparse.Namespace) -> bool:
    """Tell whether a listing with ``--long`` is to have all its columns."""
    return bool(args.long or args.columns or args.formatter in ("json", "yaml"))


def add_waiting(parser: argparse.ArgumentParser) -> None:
    """Add the options that ``patience_of`` reads."""
    parser.add_argument(
        "--timeout",
        type=seconds,
        metavar="<seconds>",
        help="Wait for this long at most, and then exit with 4. What has begun goes on",
    )
    parser.add_argument(
        "--interval",
        type=seconds,
        default=INTERVAL_SECONDS,
        metavar="<seconds>",
        help=f"Time between two looks (default: {INTERVAL_SECONDS})",
    )


def add_nova(parser: argparse.ArgumentParser) -> None:
    """Add the option that ``cloud_of`` reads."""
    parser.add_argument(
        "--nova-cloud",
        metavar="<name>",
        help="The entry of clouds.yaml with which to ask Nova, if not the one for Ironic",
    )


def cloud_of(app: Any, args: argparse.Namespace) -> Operations:
    """Return the calls that a command makes."""
    ironic, other = app.client_manager.lostwax, getattr(args, "nova_cloud", None)
    return Operations(
        ironic, openstack.connect(other, load_envvars=False) if other else ironic.connection
    )


def patience_of(app: Any, args: argparse.Namespace) -> Patience:
    """Start a command's clock."""
    return Patience(app.stderr, args.interval, args.timeout)


class TransferCommand(command.ShowOne):
    """Starts a transfer, perhaps waits for it, and shows it."""

    _exit = Exit.DONE

    def get_parser(self, prog_name: str) -> Any:
        """Describe the arguments."""
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "node", metavar="<node>", help="A node's name or UUID, or its instance's UUID"
        )
        parser.add_argument(
            "--wait",
            action="store_true",
            help="Show progress on standard error until the end. Exit with 0 if it is done, 1 if "
            "it has failed, and 3 if it was cancelled. Ctrl-C ends only the wait",
        )
        add_waiting(parser)
        add_json(parser)
        return parser

    def run(self, parsed_args: argparse.Namespace) -> int:
        """Print the transfer, and return its outcome."""
        return super().run(parsed_args) or int(self._exit)

    def see_through(
        self, job: Job, waits: Patience, *, to_the_end: bool
    ) -> tuple[Sequence[str], list[Any]]:
        """Wait at least until the driver has accepted the request. Return columns and values."""

        def is_enough(transfer: Transfer) -> bool:
            return bool(transfer.id and not (to_the_end or transfer.error))

        name = job.node.name
        try:
            (transfer,) = waits.follow([job], is_enough)
        except KeyboardInterrupt:
            waits.say(
                f"The {job.kind} goes on. To end it: openstack lostwax migrate --cancel {name}"
            )
            raise
        if not (transfer.is_open and is_enough(transfer)):
            self._exit = patience.exit_of(transfer)
            if self._exit:
                reason = transfer.error or "it had not finished when --timeout ran out"
                waits.say(f"{name}: {reason.rstrip('.')}.")
        return columns.of_transfer(name, transfer)
