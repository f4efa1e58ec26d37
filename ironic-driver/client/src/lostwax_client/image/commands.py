"""The commands' arguments and output."""

import argparse
import os
import re
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

from osc_lib.command import command
from osc_lib.exceptions import CommandError

from lostwax_client import base, columns, watch
from lostwax_client.checked import printable
from lostwax_client.image.progress import Meter, Upload
from lostwax_client.image.service import Image, ImageService, token_in
from lostwax_client.watch import Exit

_Shown = tuple[Sequence[str], list[Any]]


def _name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}", text):
        raise argparse.ArgumentTypeError(
            "use up to 128 letters, digits, dots, dashes and underscores, beginning with a letter "
            "or a digit"
        )
    return text


def _opened(source: str) -> AbstractContextManager[BinaryIO]:
    try:
        return nullcontext(sys.stdin.buffer) if source == "-" else Path(source).open("rb")
    except OSError as error:
        raise CommandError(f"Cannot read {source}: {error.strerror}.") from error


class _ImageCommand(command.Command):
    """One that needs the image service's token, and no login to OpenStack."""

    auth_required = False

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "--images-url",
            default=os.environ.get("LOSTWAX_IMAGES_URL", ""),
            metavar="<url>",
            help="The image service's API (Env: LOSTWAX_IMAGES_URL). For TLS, see --os-cacert",
        )
        parser.add_argument(
            "--images-token-file",
            metavar="<file>",
            help="A file whose first line is its token "
            "(Env: LOSTWAX_IMAGES_TOKEN_FILE, or the token itself in LOSTWAX_IMAGES_TOKEN)",
        )
        return parser

    def _service(self, args: argparse.Namespace) -> ImageService:
        path, token = args.images_token_file, os.environ.get("LOSTWAX_IMAGES_TOKEN", "").strip()
        if not (path or token):
            path = os.environ.get("LOSTWAX_IMAGES_TOKEN_FILE")
        app: Any = self.app
        verify, _ = app.cloud.get_requests_verify_args()
        return ImageService(args.images_url.strip(), token_in(path) if path else token, verify)


class ListImages(_ImageCommand, command.Lister):
    """List the images in the image service."""

    _epilog: Any = "Example: openstack lostwax image list --state ready"

    def get_parser(self, prog_name: str) -> Any:
        """Describe the arguments."""
        parser = super().get_parser(prog_name)
        parser.add_argument("--owner", metavar="<project>", help="Only those of this owner")
        parser.add_argument(
            "--state", choices=("importing", "ready", "failed"), help="Only those in this state"
        )
        parser.add_argument("--long", action="store_true", help="Add checksums, errors and more")
        base.add_json(parser)
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> _Shown:
        """Return the columns and rows."""
        args = parsed_args
        images, problems = self._service(args).images(args.owner, args.state)
        for problem in problems:
            print(f"Left out: {problem.rstrip('.')}.", file=self.app.stderr)
        return columns.of_images(images, is_long=base.is_long(args))


class ShowImage(_ImageCommand, command.ShowOne):
    """Show an image in the image service, or how far its import is."""

    _epilog: Any = "Example: openstack lostwax image show debian --json"

    def get_parser(self, prog_name: str) -> Any:
        """Describe the arguments."""
        parser = super().get_parser(prog_name)
        parser.add_argument("name", type=_name, metavar="<name>", help="The image's name")
        base.add_json(parser)
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> _Shown:
        """Return the columns and values."""
        return columns.of_image(self._service(parsed_args).image(parsed_args.name))


class ImportImage(_ImageCommand, command.ShowOne):
    """Put a disk image in the image service. It deploys as lostwax://<name>."""

    _epilog: Any = "Example: openstack lostwax image import debian.qcow2 --name debian"
    _exit = Exit.DONE

    def get_parser(self, prog_name: str) -> Any:
        """Describe the arguments."""
        parser = super().get_parser(prog_name)
        add = parser.add_argument
        add(
            "source",
            metavar="<source>",
            help="A file here, - for standard input, or a URL for the service to fetch",
        )
        add("--name", type=_name, required=True, metavar="<name>", help="The new image's name")
        add(
            "--checksum",
            metavar="<checksum>",
            help="The file's digest. If the source is a URL, this may be a checksum file's URL",
        )
        add("--disk-format", metavar="<format>", help="Refuse a file of any other format")
        add("--owner", metavar="<project>", help="The id of the project whose image it is")
        add("--private", action="store_true", help="Let only its owner deploy it")
        add(
            "--repair",
            action="store_true",
            help="Fetch the URL even if the image is there, and mend what is damaged of it. "
            "An upload always does",
        )
        base.add_waiting(parser)
        base.add_json(parser)
        return parser

    def run(self, parsed_args: argparse.Namespace) -> int:
        """Print the image, and return the outcome of its import."""
        return super().run(parsed_args) or int(self._exit)

    def take_action(self, parsed_args: argparse.Namespace) -> _Shown:
        """Return the columns and values, once the import has ended or the time is up."""
        args = parsed_args
        if args.private and not args.owner:
            raise CommandError("--private needs an --owner.")
        service, waits = self._service(args), base.patience_of(self.app, args)
        with watch.display(self.app.stderr) as live:
            meter = Meter(live, self.app.stderr, args.name)
            image = _begin(service, args, meter)
            while image["state"] == "importing":
                meter.show(image["received_bytes"], image.get("source_bytes"))
                if not waits.pause():
                    break
                image = service.image(args.name)
        # After a repair that has failed, the image is ready, but has an error.
        if image.get("error"):
            self._exit = Exit.FAILED
            waits.say(f"{args.name}: {printable(image['error']).rstrip('.')}.")
        elif image["state"] == "importing":
            self._exit = Exit.TIMED_OUT
            waits.say(f"{args.name}: it had not finished when --timeout ran out, and goes on.")
        return columns.of_image(image)


def _begin(service: ImageService, args: argparse.Namespace, meter: Meter) -> Image:
    terms = {
        "checksum": args.checksum,
        "format": args.disk_format,
        "owner": args.owner,
        "private": args.private,
    }
    if re.match(r"[a-z]+://", args.source, re.IGNORECASE):
        return service.fetch(args.name, args.source, terms | {"repair": args.repair})
    with _opened(args.source) as file:
        return service.upload(args.name, Upload(file, meter, args.interval), terms)


class DeleteImages(_ImageCommand):
    """Delete images that no deployment uses from the image service."""

    _epilog: Any = "Example: openstack lostwax image delete debian"

    def get_parser(self, prog_name: str) -> Any:
        """Describe the arguments."""
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "names", nargs="+", type=_name, metavar="<name>", help="An image's name"
        )
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        """Delete them in turn."""
        service = self._service(parsed_args)
        for name in parsed_args.names:
            service.delete(name)
