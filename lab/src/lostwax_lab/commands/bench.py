"""`bench`: one benchmark, with its peer in the same run."""

import json
from pathlib import Path

import click

from lostwax_lab import guests, lab
from lostwax_lab.bench import (
    board as board_benchmark,
    boot as boot_benchmark,
    cluster as cluster_benchmark,
    datapath as datapath_benchmark,
    deploy as deploy_benchmark,
    images as images_benchmark,
    interference_report,
    middleware as middleware_benchmark,
    migrate as migrate_benchmark,
    pipeline as pipeline_benchmark,
    scale as scale_benchmark,
    terraform as terraform_benchmark,
    vmx as vmx_benchmark,
)
from lostwax_lab.bench.board import programs as board_programs
from lostwax_lab.bench.cluster import report as cluster_report
from lostwax_lab.bench.deploy import picture as deploy_picture, report as deploy_report
from lostwax_lab.bench.interference import (
    CONTROLLERS,
    MODERATION,
    Plan,
    run as measure_interference,
)
from lostwax_lab.bench.middleware import report as middleware_report
from lostwax_lab.bench.migrate import report as migrate_report
from lostwax_lab.commands.common import json_option, output
from lostwax_lab.image import Image
from lostwax_lab.machine import emulators
from lostwax_lab.machine.hardware import Hardware
from lostwax_lab.terraform import check as check_terraform


@click.group(epilog="Example: lostwax-lab bench boot --json")
def bench() -> None:
    """Run a benchmark, in a lab of its own. Keep the machine otherwise idle."""


@bench.command(epilog="Example: lostwax-lab bench boot --runs 5 --json")
@click.option(
    "--runs", type=click.IntRange(3, 100), default=3, show_default=True, help="Streamed boots."
)
@click.option("--no-profile", is_flag=True, help="Make each boot the image's first.")
@json_option
def boot(runs: int, no_profile: bool, as_json: bool) -> None:
    """Power-on to login from an empty disk, against a disk that holds the image."""
    progress = output(stderr=True)
    image = Image.guest("debian")
    with lab.private("bench") as rack:
        result = boot_benchmark.run(rack, image, runs, not no_profile, progress.print)
    click.echo(json.dumps(result) if as_json else boot_benchmark.describe(result))


@bench.command(epilog="Example: lostwax-lab bench vmx --guest small --json")
@click.option(
    "--runs", type=click.IntRange(1, 100), default=1, show_default=True, help="Streamed boots."
)
@click.option(
    "--guest",
    type=click.Choice(["debian", "small"]),
    default="debian",
    show_default=True,
    help="The image. The small one does little but read its kernel.",
)
@json_option
def vmx(runs: int, guest: str, as_json: bool) -> None:
    """The boot benchmark on an Intel node, by Bochs's count of instructions."""
    emulators.check(Hardware.on_bochs())
    image = Image.guest(guest)
    with lab.private("bench") as rack:
        result = vmx_benchmark.run(rack, image, runs, output(stderr=True).print)
    click.echo(json.dumps(result) if as_json else boot_benchmark.describe(result))


@bench.command(epilog="Example: lostwax-lab bench datapath --json")
@click.option("--quick", is_flag=True, help="Use short runs, whose figures mean little.")
@json_option
def datapath(quick: bool, as_json: bool) -> None:
    """The hypervisor's bulk path at native speed, against its scalar code and OpenSSL."""
    plan = datapath_benchmark.QUICK if quick else datapath_benchmark.Plan()
    result = datapath_benchmark.run(plan, output(stderr=True).print)
    click.echo(json.dumps(result) if as_json else datapath_benchmark.describe(result))


@bench.command(epilog="Example: lostwax-lab bench interference --controller nvme --seconds 2")
@click.option(
    "--controller",
    "controllers",
    type=click.Choice(CONTROLLERS),
    multiple=True,
    default=CONTROLLERS,
    help="Measure only this controller.",
)
@click.option(
    "--rounds",
    type=click.IntRange(1, 100),
    default=Plan.rounds,
    show_default=True,
    help="Deployments for each controller.",
)
@click.option(
    "--seconds",
    type=click.IntRange(2, 60),
    default=Plan.seconds,
    show_default=True,
    help="How long each load is measured on each side.",
)
@click.option(
    "--disk-mb-per-second",
    type=click.IntRange(10, 10_000),
    default=Plan.disk_mb_per_second,
    show_default=True,
    help="The disk's rate limit.",
)
@click.option(
    "--moderation",
    type=(click.Choice(MODERATION), click.IntRange(0)),
    multiple=True,
    metavar="NAME VALUE",
    help=f"Replace a default of the copy: {', '.join(MODERATION)}.",
)
@json_option
def interference(
    controllers: tuple[str, ...],
    rounds: int,
    seconds: int,
    disk_mb_per_second: int,
    moderation: tuple[tuple[str, int], ...],
    as_json: bool,
) -> None:
    """A busy guest's speed during the copy and after it, against the same node booted natively."""
    plan = Plan(controllers, rounds, seconds, disk_mb_per_second, dict(moderation))
    image = Image.guest("bulk")
    with lab.private("bench") as rack:
        samples = measure_interference(rack, image, plan, output(stderr=True).print)
    result = interference_report.summarize(samples, plan)
    click.echo(json.dumps(result) if as_json else interference_report.describe(result))


@bench.command(epilog="Example: lostwax-lab bench images --only nbd --json")
@click.option(
    "--only",
    "parts",
    type=click.Choice(images_benchmark.PARTS),
    multiple=True,
    default=images_benchmark.PARTS,
    help="Run only this part.",
)
@click.option("--quick", is_flag=True, help="Use small sizes, whose figures mean little.")
@json_option
def images(parts: tuple[str, ...], quick: bool, as_json: bool) -> None:
    """The image service at native speed, against vblade, nbdkit and qemu-img."""
    # The parts have no route to Debian's packages.
    guests.ensure("debian")
    result = images_benchmark.run(parts, quick)
    click.echo(json.dumps(result) if as_json else images_benchmark.describe(result))


@bench.command(epilog="Example: lostwax-lab bench scale --only nodes")
@click.option(
    "--only",
    "parts",
    type=click.Choice(scale_benchmark.PARTS),
    multiple=True,
    default=scale_benchmark.PARTS,
    help="Run only this part.",
)
@click.option("--quick", is_flag=True, help="Use small sizes, whose figures mean little.")
@json_option
def scale(parts: tuple[str, ...], quick: bool, as_json: bool) -> None:
    """The cost of a 2 TiB disk, of ten times the image and of ten times the nodes."""
    result = scale_benchmark.run(parts, quick, output(stderr=True).print)
    click.echo(json.dumps(result) if as_json else scale_benchmark.describe(result))


@bench.command(epilog="Example: lostwax-lab bench deploy --only small --runs 3 --json")
@click.option(
    "--only",
    "sizes",
    type=click.Choice(deploy_benchmark.Plan.sizes),
    multiple=True,
    default=deploy_benchmark.Plan.sizes,
    help="Deploy only this image.",
)
@click.option(
    "--runs",
    type=click.IntRange(1, 100),
    default=deploy_benchmark.Plan.runs,
    show_default=True,
    help="The peer's deployments of each image. Ours are one more.",
)
@click.option(
    "--fast-track",
    type=click.Choice(deploy_benchmark.Plan.sizes),
    multiple=True,
    default=deploy_benchmark.Plan.fast_track,
    show_default=True,
    help="An image that the peer also deploys with fast_track.",
)
@click.option("--prepare", is_flag=True, help="Only build and import the images, for later runs.")
@click.option("--quick", is_flag=True, help="Use one tiny image, whose figures mean little.")
@click.option(
    "--picture",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Also draw both sides' timelines into this SVG file.",
)
@json_option
def deploy(
    sizes: tuple[str, ...],
    runs: int,
    fast_track: tuple[str, ...],
    prepare: bool,
    quick: bool,
    picture: Path | None,
    as_json: bool,
) -> None:
    """Request to login, against stock Ironic's `direct` with the real agent."""
    if picture and not picture.parent.is_dir():
        raise click.BadParameter(f"there is no folder {picture.parent}", param_hint="--picture")
    plan, say = deploy_benchmark.Plan(sizes, runs, fast_track, quick), output(stderr=True).print
    if prepare:
        deploy_benchmark.prepare(plan, say)
    else:
        result = deploy_benchmark.run(plan, say)
        click.echo(json.dumps(result) if as_json else deploy_report.describe(result))
        if picture:
            picture.write_text(deploy_picture.draw(result))


@bench.command(epilog="Example: lostwax-lab bench migrate --runs 5 --json")
@click.option(
    "--runs",
    type=click.IntRange(2, 100),
    default=migrate_benchmark.Plan.runs,
    show_default=True,
    help="Each side's migrations under load.",
)
@click.option("--quick", is_flag=True, help="Two runs of a small guest, whose figures mean little.")
@json_option
def migrate(runs: int, quick: bool, as_json: bool) -> None:
    """A live migration's downtime and traffic, against QEMU's own migration of the same guest."""
    plan = migrate_benchmark.QUICK if quick else migrate_benchmark.Plan(runs)
    image = Image.guest("small")
    with lab.private("bench") as rack:
        result = migrate_benchmark.run(rack, image, plan, output(stderr=True).print)
    click.echo(json.dumps(result) if as_json else migrate_report.describe(result))


@bench.command(epilog="Example: lostwax-lab bench terraform --count 20 --json")
@click.option(
    "--count", type=click.IntRange(1, 1000), default=100, show_default=True, help="Instances."
)
@json_option
def terraform(count: int, as_json: bool) -> None:
    """Apply, refresh and destroy many nodes and instances on Ironic's fake hardware."""
    check_terraform()
    with lab.private("bench") as rack:
        result = terraform_benchmark.run(rack, count, output(stderr=True).print)
    click.echo(json.dumps(result) if as_json else terraform_benchmark.describe(result))


@bench.command(epilog="Example: lostwax-lab bench pipeline --json")
@json_option
def pipeline(as_json: bool) -> None:
    """Build and boot the Debian base, and see what a rebuild adds to the store."""
    result = pipeline_benchmark.run(output(stderr=True).print)
    click.echo(json.dumps(result) if as_json else pipeline_benchmark.describe(result))


@bench.command(epilog="Example: lostwax-lab bench board --json")
@click.option("--quick", is_flag=True, help="Use short runs, whose figures mean little.")
@json_option
def board(quick: bool, as_json: bool) -> None:
    """The boards' back end at native speed, against qemu-storage-daemon and testpmd."""
    plan = board_benchmark.QUICK if quick else board_programs.Plan()
    result = board_benchmark.run(plan, output(stderr=True).print)
    click.echo(json.dumps(result) if as_json else board_benchmark.describe(result))


@bench.command(epilog="Example: lostwax-lab bench middleware --json")
@click.option(
    "--rounds",
    type=click.IntRange(2, middleware_benchmark.MOST_ROUNDS),
    default=middleware_benchmark.Plan.rounds,
    show_default=True,
    help="Each engine's turns at each workload.",
)
@click.option("--vm", is_flag=True, help="Run the guest in a VM slot, and not on a board.")
@click.option("--quick", is_flag=True, help="Two rounds of few rows, whose figures mean little.")
@json_option
def middleware(rounds: int, vm: bool, quick: bool, as_json: bool) -> None:
    """MariaDB with its tables on the host, against InnoDB and Aria on virtio-blk."""
    plan = middleware_benchmark.Plan(2 if quick else rounds, vm, 0.1 if quick else 1)
    image = Image.guest("mariadb")
    with lab.private("bench") as rack:
        result = middleware_benchmark.run(rack, image, plan, output(stderr=True).print)
    click.echo(json.dumps(result) if as_json else middleware_report.describe(result))


@bench.command(epilog="Example: lostwax-lab bench cluster --json")
@click.option(
    "--rounds",
    type=click.IntRange(2, 1000),
    default=cluster_benchmark.ROUNDS,
    show_default=True,
    help="Each side's turns at the allreduce.",
)
@json_option
def cluster(rounds: int, as_json: bool) -> None:
    """MPI's latency and a fence's throughput against no hypervisor, and a cluster's one copy."""
    image = Image.guest("mpi-bulk")
    with lab.private("bench") as rack:
        result = cluster_benchmark.run(rack, image, rounds, output(stderr=True).print)
    click.echo(json.dumps(result) if as_json else cluster_report.describe(result))
