"""The commands' arguments and output."""

import argparse
import re
import uuid
from collections.abc import Sequence
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Any

from osc_lib.command import command
from osc_lib.exceptions import CommandError

from lostwax_client import base, cluster_records, columns
from lostwax_client.cluster.calls import Calls
from lostwax_client.cluster.resize import Resize
from lostwax_client.cluster.roster import Roster, TimedOut
from lostwax_client.cluster_records import Blueprint, Cluster
from lostwax_client.patience import Patience
from lostwax_client.watch import Exit

_Shown = tuple[Sequence[str], list[Any]]
_LONGEST_FILE = 1 << 20
_PUBLIC_KEY = re.compile(r"(\S.* )?(ssh|ecdsa|sk)-\S+ AAAA\S+( .*)?")


def _name(text: str) -> str:
    # With a rank behind it, it must still be a host name.
    if not re.fullmatch(r"[a-z][a-z0-9-]{0,49}", text):
        raise argparse.ArgumentTypeError(
            "use up to 50 small letters, digits and -, beginning with a letter"
        )
    return text


def _size(text: str) -> int:
    if (size := base.count(text)) > cluster_records.MAX_MEMBERS:
        raise argparse.ArgumentTypeError(
            f"a cluster has {cluster_records.MAX_MEMBERS} members at most"
        )
    return size


def _image(text: str) -> str:
    try:
        uuid.UUID(text)
    except ValueError:
        return text if "://" in text else f"lostwax://{text}"
    return text


def _text_of(path: str) -> str:
    try:
        with Path(path).open("rb") as file:
            content = file.read(_LONGEST_FILE + 1)
        if len(content) > _LONGEST_FILE:
            raise argparse.ArgumentTypeError(f"{path} is larger than 1 MiB")
        return content.decode("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise argparse.ArgumentTypeError(f"cannot read {path} as text: {error}") from error


def _public_key(path: str) -> str:
    if not _PUBLIC_KEY.fullmatch(key := _text_of(path).strip()):
        raise argparse.ArgumentTypeError(f"{path} is not one public key: give the .pub file")
    return key


def _add_name(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", type=_name, metavar="<name>", help="The cluster's name")


def _calls(app: Any) -> Calls:
    return Calls(app.client_manager.lostwax, None)


def _existing(cluster: Cluster | None, name: str) -> Cluster:
    if cluster is None:
        raise CommandError(
            f"Your project has no cluster {name}: see `openstack lostwax cluster list`."
        )
    return cluster


class _Waiting(command.Command):
    """One that waits, and may be run again to go on."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        _add_name(parser)
        base.add_waiting(parser)
        return parser

    def run(self, parsed_args: argparse.Namespace) -> int:
        try:
            return super().run(parsed_args) or 0
        except TimedOut as awaited:
            print(
                f"{parsed_args.name}: --timeout ran out while waiting for {awaited}. "
                "Run the command again to go on.",
                file=self.app.stderr,
            )
            return int(Exit.TIMED_OUT)

    def _roster(self, args: argparse.Namespace) -> Roster:
        return Roster(_calls(self.app), base.patience_of(self.app, args), args.name)


class _Resizing(_Waiting, command.ShowOne):
    """One that may add members, all or none."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "--size", type=_size, required=True, metavar="<count>", help="How many members it has"
        )
        parser.add_argument(
            "--user-data",
            type=_text_of,
            metavar="<file>",
            help="For cloud-init or Ignition. It is not kept: give it again to add members",
        )
        base.add_json(parser)
        return parser

    def _resize(self, roster: Roster, cluster: Cluster, args: argparse.Namespace) -> _Shown:
        resize = Resize(roster, cluster, args.size, args.user_data)
        digest = cluster_records.digest_of(args.name, args.user_data)
        if resize.adds_members and digest != cluster.blueprint.user_data_digest:
            raise CommandError("New members need the --user-data that the cluster was made with.")
        try:
            resize.run()
        except (CommandError, KeyboardInterrupt):
            if resize.added:
                waits = Patience(self.app.stderr, args.interval, None)
                waits.say(f"{args.name}: giving the new members' nodes back")
                try:
                    Roster(roster.cloud, waits, args.name).release(resize.added)
                except CommandError as error:
                    waits.say(f"{args.name}: {error} Run the command again, or delete the cluster.")
            raise
        return columns.of_cluster(_existing(roster.cloud.clusters().get(args.name), args.name))


class CreateCluster(_Resizing):
    """Deploy one image to several nodes, all or none, and fence them from all others."""

    _epilog: Any = (
        "Example: openstack lostwax cluster create mpi --size 4 --image debian "
        "--resource-class compute --subnet 192.0.2.0/24 --ssh-key ~/.ssh/id_ed25519.pub"
    )

    def get_parser(self, prog_name: str) -> Any:
        """Describe the arguments."""
        parser = super().get_parser(prog_name)
        add = parser.add_argument
        add(
            "--image",
            type=_image,
            required=True,
            metavar="<image>",
            help="A name in the image service, a Glance UUID, or a URL",
        )
        add("--image-checksum", metavar="<checksum>", help="Needed with an image on the web")
        add("--resource-class", required=True, metavar="<class>", help="That of the nodes")
        add("--trait", action="append", metavar="<trait>", help="One that the nodes must have")
        add(
            "--subnet",
            type=ip_network,
            required=True,
            metavar="<prefix>",
            help="Each member gets the address there that the operator has given its node's port",
        )
        add("--gateway", type=ip_address, metavar="<address>", help="The members' default route")
        add("--ssh-key", type=_public_key, action="append", metavar="<file>", help="A public key")
        add("--no-fence", action="store_true", help="Let the members reach their whole network")
        add(
            "--policy",
            choices=("vanish", "resident"),
            help="With --no-fence: what becomes of the hypervisors (default: the operator's)",
        )
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> _Shown:
        """Return the columns and values."""
        args, blueprint = parsed_args, _blueprint(parsed_args)
        roster = self._roster(args)
        cluster = roster.settled() or Cluster(blueprint, 0, [])
        if cluster.size:
            raise CommandError(f"There is a cluster {args.name} already: resize or delete it.")
        if cluster.blueprint != blueprint:
            raise CommandError(
                f"Another run has begun a cluster {args.name}, with other arguments. "
                f"If that run is dead: openstack lostwax cluster delete {args.name}"
            )
        return self._resize(roster, cluster, args)


def _blueprint(args: argparse.Namespace) -> Blueprint:
    if args.policy == "vanish" and not args.no_fence:
        raise CommandError("A fence needs a resident hypervisor: drop --policy, or add --no-fence.")
    if args.gateway and args.gateway not in args.subnet:
        raise CommandError(f"The gateway {args.gateway} is not in the subnet {args.subnet}.")
    if re.match("https?://", args.image, re.IGNORECASE) and not args.image_checksum:
        raise CommandError("An image on the web needs its --image-checksum.")
    return Blueprint(
        name=args.name,
        image=args.image,
        image_checksum=args.image_checksum,
        resource_class=args.resource_class,
        traits=sorted(set(args.trait or ())),
        subnet=str(args.subnet),
        gateway=args.gateway and str(args.gateway),
        fence=not args.no_fence,
        policy=args.policy,
        ssh_keys=args.ssh_key or [],
        user_data_digest=cluster_records.digest_of(args.name, args.user_data),
    )


class ResizeCluster(_Resizing):
    """Add or remove a cluster's highest ranks, and replace lost members, while the others run."""

    _epilog: Any = "Example: openstack lostwax cluster resize mpi --size 8"

    def take_action(self, parsed_args: argparse.Namespace) -> _Shown:
        """Return the columns and values."""
        roster = self._roster(parsed_args)
        return self._resize(roster, _existing(roster.settled(), roster.name), parsed_args)


class DeleteCluster(_Waiting):
    """Undeploy a cluster's members, whose disks are lost, and free their nodes."""

    _epilog: Any = "Example: openstack lostwax cluster delete mpi"

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        """Return once Ironic has them back. It may still be cleaning them."""
        roster = self._roster(parsed_args)
        roster.release({each.uuid for each in _existing(roster.settled(), roster.name).members})


class ShowCluster(command.ShowOne):
    """Show a cluster, and where its members are."""

    _epilog: Any = "Example: openstack lostwax cluster show mpi --json"

    def get_parser(self, prog_name: str) -> Any:
        """Describe the arguments."""
        parser = super().get_parser(prog_name)
        _add_name(parser)
        base.add_json(parser)
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> _Shown:
        """Return the columns and values."""
        name = parsed_args.name
        return columns.of_cluster(_existing(_calls(self.app).clusters().get(name), name))


class ListClusters(command.Lister):
    """List your project's clusters."""

    _epilog: Any = "Example: openstack lostwax cluster list"

    def get_parser(self, prog_name: str) -> Any:
        """Describe the arguments."""
        parser = super().get_parser(prog_name)
        base.add_json(parser)
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> _Shown:
        """Return the columns and rows."""
        return columns.of_clusters(_calls(self.app).clusters().values())
