"""`pipeline` and `check-image`: for those who build images."""

import json
import os
import re
from dataclasses import asdict
from pathlib import Path

import click

from lostwax_lab import imagecheck, pipeline as image_pipeline
from lostwax_lab.commands.common import json_option, output
from lostwax_lab.pipeline import boots, packer
from lostwax_lab.pipeline.publish import Destination, Glance, ImageService

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command("check-image", epilog="Example: lostwax-lab check-image my-image.qcow2")
@click.argument("image", type=_FILE)
@json_option
def check_image(image: Path, as_json: bool) -> None:
    """Find what would keep IMAGE (raw, qcow2, VMDK, VHD or VHDX) from working on other hardware.

    It boots and changes nothing. It exits with 1 if a check fails, and with 0 after mere warnings.
    """
    report = imagecheck.check(image)
    click.echo(json.dumps(report.to_json()) if as_json else report.describe())
    if not report.passed:
        raise SystemExit(1)


def _name(_context: click.Context, _option: click.Parameter, name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}", name):
        raise click.BadParameter("use up to 128 letters, digits, dots, _ and -.")
    return name


def _pairs(_context: click.Context, _option: click.Parameter, words: list[str]) -> dict[str, str]:
    if bare := [word for word in words if "=" not in word]:
        raise click.BadParameter(f"write {bare[0]!r} as NAME=VALUE.")
    return dict(word.split("=", 1) for word in words)


def _build(
    source: str | None,
    checksum: str | None,
    packages: tuple[str, ...],
    variables: dict[str, str],
    files: tuple[Path, ...],
) -> packer.Build:
    if packages:
        variables = variables | {"packages": packer.list_value(packages)}
    if source is None:
        if checksum:
            raise click.UsageError("--checksum is that of --from, which is missing.")
        return packer.Build("debian", variables, files)
    if "://" not in source:
        if not Path(source).is_file():
            raise click.UsageError(f"--from {source} is neither a file nor a URL.")
        source = str(Path(source).resolve())
    elif not checksum:
        raise click.UsageError("An image that is downloaded needs its --checksum.")
    if checksum and checksum.startswith(("http://", "https://")):
        checksum = f"file:{checksum}"
    chosen = {"image": source, "image_checksum": checksum or "none"}
    return packer.Build("customize", variables | chosen, files)


def _token(file: Path | None) -> str:
    text = os.environ.get("LOSTWAX_IMAGES_TOKEN", "")
    if file:
        text = file.read_text("utf-8-sig", errors="replace")
    token = next(iter(text.split()), "")
    if not (token.isascii() and token.isprintable()):
        raise click.UsageError("The image service's token is not plain ASCII. Save it as UTF-8.")
    return token


@click.command(epilog="Example: lostwax-lab pipeline --name web-1 --package nginx --glance")
@click.option("--name", required=True, callback=_name, help="The image's name, as published.")
@click.option(
    "--output",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    show_default="output/NAME",
    help="The folder for the image and the results.",
)
@click.option("--from", "source", metavar="FILE|URL", help="Customize this cloud image.")
@click.option("--checksum", help="That image's digest, or the URL of its checksum file.")
@click.option("--image", type=_FILE, help="Build nothing, and test this image as it is.")
@click.option("--package", "packages", multiple=True, help="A package to install.")
@click.option(
    "--var",
    "variables",
    multiple=True,
    callback=_pairs,
    metavar="NAME=VALUE",
    help="A variable of the template, such as size=4G.",
)
@click.option("--var-file", "files", type=_FILE, multiple=True, help="A file of those.")
@click.option(
    "--target",
    "targets",
    type=click.Choice(list(boots.TARGETS), case_sensitive=False),
    multiple=True,
    default=boots.USUAL_TARGETS,
    show_default=True,
    help="Where it must reach an ssh login.",
)
@click.option("--allow-unread", is_flag=True, help="Go on if the check cannot read the root.")
@click.option("--user", show_default="cloud-init's default user", help="Whom to log in as.")
@click.option(
    "--boot-timeout",
    type=click.IntRange(1),
    default=image_pipeline.Plan.boot_timeout,
    show_default=True,
    help="Seconds to wait for each login.",
)
@click.option(
    "--images-url",
    envvar="LOSTWAX_IMAGES_URL",
    show_envvar=True,
    help="Publish to this image service.",
)
@click.option(
    "--token-file",
    type=_FILE,
    envvar="LOSTWAX_IMAGES_TOKEN_FILE",
    show_envvar=True,
    help="Its token. LOSTWAX_IMAGES_TOKEN may hold that instead.",
)
@click.option(
    "--glance", is_flag=True, help="Publish to Glance, by OS_CLOUD or the OS_* variables."
)
@click.option(
    "--visibility",
    type=click.Choice(["private", "shared", "community", "public"], case_sensitive=False),
    help="Who sees it in Glance.",
)
@json_option
def pipeline(
    *,
    name: str,
    folder: Path | None,
    source: str | None,
    checksum: str | None,
    image: Path | None,
    packages: tuple[str, ...],
    variables: dict[str, str],
    files: tuple[Path, ...],
    targets: tuple[str, ...],
    allow_unread: bool,
    user: str | None,
    boot_timeout: int,
    images_url: str | None,
    token_file: Path | None,
    glance: bool,
    visibility: str | None,
    as_json: bool,
) -> None:
    """Build an image with Packer, check it, boot it on VM, metal and board, and publish it.

    By default it builds Debian from its package mirror. An image that fails is not published.
    """
    if image and (source or checksum or packages or variables or files):
        raise click.UsageError("--image is tested as it is. To change it, give it as --from.")
    if visibility and not glance:
        raise click.UsageError("--visibility is for --glance, which is missing.")
    destinations: list[Destination] = []
    if images_url:
        destinations.append(ImageService(images_url.strip(), _token(token_file)))
    if glance:
        destinations.append(Glance(visibility))
    plan = image_pipeline.Plan(
        name,
        folder or Path("output", name),
        image or _build(source, checksum, packages, variables, files),
        tuple(dict.fromkeys(targets)),
        user,
        boot_timeout,
        tuple(destinations),
        allow_unread,
    )
    say = output(stderr=as_json).print
    results = image_pipeline.run(plan, say)
    say(f"{name} has {'passed' if results.passed else 'FAILED'}. The results are in {plan.output}.")
    if as_json:
        click.echo(
            json.dumps({"passed": results.passed, "steps": list(map(asdict, results.cases))})
        )
    if not results.passed:
        raise SystemExit(1)
