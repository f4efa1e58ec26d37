"""``openstack lostwax enrol``."""

import argparse
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from osc_lib.command import command
from osc_lib.exceptions import CommandError

from lostwax_client import base, enrolment, inventory
from lostwax_client.enrolment import Enrolment, Outcome
from lostwax_client.patience import Patience
from lostwax_client.watch import Exit

PASSWORD_VARIABLE = "LOSTWAX_BOARD_PASSWORD"
_COLUMNS = ("Name", "UUID", "Kind", "Resource Class", "Provision State", "Outcome")


def _origin(text: str) -> str:
    parts = urlsplit(text if "://" in text else f"https://{text}")
    if parts.scheme != "https" or not parts.hostname or "@" in parts.netloc:
        # The text is not repeated, since it may hold a password.
        raise argparse.ArgumentTypeError("must be https://HOST[:PORT], with no login in it")
    return f"https://{parts.netloc}"


def _file(text: str) -> str:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"there is no file {text!r}")
    return str(Path(text).absolute())


class Enrol(command.Lister):
    """Enrol the boards and VM slots of a base server as available nodes.

    Nodes that Ironic has are left as they are, so run it again after adding a slot.
    """

    _epilog: Any = (
        "Example: openstack lostwax enrol https://base-0.example.org:8443 "
        "--password-file base-0.password --ca-bundle /etc/ironic/bases.pem"
    )
    _exit = Exit.DONE

    def get_parser(self, prog_name: str) -> Any:
        """Describe the arguments."""
        parser = super().get_parser(prog_name)
        add = parser.add_argument
        add("url", type=_origin, metavar="<url>", help="Where lostwax-board listens")
        add(
            "--username",
            default="ironic",
            metavar="<name>",
            help="An account with the role Operator or above, for Ironic (default: ironic)",
        )
        add(
            "--password-file",
            type=_file,
            metavar="<file>",
            help=f"A file with its password (default: the variable {PASSWORD_VARIABLE})",
        )
        add(
            "--ca-bundle",
            type=_file,
            metavar="<file>",
            help="The authorities to trust for the server's certificate, in PEM",
        )
        add(
            "--conductor-ca-bundle",
            metavar="<file>",
            help="Where the conductors have that file (default: at the same path)",
        )
        for kind, default in (("board", "board"), ("vm", "board-vm")):
            add(
                f"--{kind}-class",
                default=default,
                metavar="<class>",
                help=f"The resource class of each {kind.replace('vm', 'VM')} (default: {default})",
            )
        add(
            "--network-interface",
            metavar="<name>",
            help="noop, flat or neutron (default: Ironic's)",
        )
        add("--physical-network", metavar="<name>", help="Neutron's name for the ports' network")
        add("--conductor-group", metavar="<name>", help="The nodes' conductor group")
        add("--owner", metavar="<id>", help="The project that owns the nodes (default: Ironic's)")
        base.add_waiting(parser)
        base.add_json(parser)
        return parser

    def run(self, parsed_args: argparse.Namespace) -> int:
        """Print the nodes, and return 1 if a slot has failed, or 4 at the time-out."""
        return super().run(parsed_args) or int(self._exit)

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[Sequence[str], list[Any]]:
        """Return the columns and rows."""
        self._generate_columns_and_selector(parsed_args, list(_COLUMNS))
        terms = _terms(parsed_args)
        cloud, waits = base.cloud_of(self.app, parsed_args), base.patience_of(self.app, parsed_args)
        slots = [Enrolment(cloud, terms, slot) for slot in inventory.slots(terms.login)]
        known = cloud.nodes(enrolment.KNOWN_FIELDS, driver=enrolment.DRIVER)
        for each in slots:
            with _reporting(each, waits):
                each.begin(known)
        if not _see_through(slots, waits):
            waits.say("Not all had finished when --timeout ran out: run the command again.")
            self._exit = Exit.TIMED_OUT
        if any(each.outcome is Outcome.FAILED for each in slots):
            self._exit = Exit.FAILED
        return _COLUMNS, [_row(each) for each in slots]


def _terms(args: argparse.Namespace) -> enrolment.Terms:
    return enrolment.Terms(
        login=inventory.Login(args.url, args.username, _password(args), args.ca_bundle),
        conductor_ca_bundle=args.conductor_ca_bundle or args.ca_bundle,
        resource_classes={"board": args.board_class, "vm": args.vm_class},
        network_interface=args.network_interface,
        physical_network=args.physical_network,
        conductor_group=args.conductor_group,
        owner=args.owner,
    )


def _password(args: argparse.Namespace) -> str:
    password = os.environ.get(PASSWORD_VARIABLE, "")
    if args.password_file:
        try:
            password = Path(args.password_file).read_text(encoding="utf-8").strip()
        except (OSError, ValueError) as error:
            raise CommandError(f"Cannot read {args.password_file} as UTF-8 text.") from error
    if not password:
        raise CommandError(f"Give the password with --password-file, or in {PASSWORD_VARIABLE}.")
    return password


def _see_through(slots: Sequence[Enrolment], waits: Patience) -> bool:
    """Move all slots on side by side, and tell whether they have ended in time."""
    while True:
        for each in slots:
            if each.outcome is Outcome.PENDING:
                with _reporting(each, waits):
                    each.advance()
        if all(each.outcome is not Outcome.PENDING for each in slots):
            return True
        if not waits.pause():
            return False


@contextmanager
def _reporting(each: Enrolment, waits: Patience) -> Iterator[None]:
    """Keep one slot's failure from the others, and say what has come of it."""
    try:
        yield
    except CommandError as error:
        each.outcome, each.problem = Outcome.FAILED, str(error)
    if each.outcome is not Outcome.PENDING:
        waits.say(f"{each.name}: {(each.problem or each.outcome).rstrip('.')}.")


def _row(each: Enrolment) -> list[str | None]:
    node = each.node
    uuid, resource_class, state = (
        (node.uuid, node.resource_class, node.state) if node else [None] * 3
    )
    return [each.name, uuid, each.slot.kind, resource_class, state, each.outcome.value]
