"""The `lostwax-lab` command."""

import signal
import sys

import click

from lostwax_lab.commands import access, bench, check, demo, firmware, images, lifecycle, trial
from lostwax_lab.errors import LabError


@click.group(
    commands=[
        lifecycle.up,
        lifecycle.down,
        lifecycle.status,
        access.exec_,
        access.ssh,
        access.console,
        trial.try_,
        check.check,
        images.check_image,
        images.pipeline,
        firmware.firmware,
        bench.bench,
        demo.demo,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Example: lostwax-lab try my-image.qcow2 --expect login:",
)
@click.version_option(package_name="lostwax-lab")
def cli() -> None:
    """An emulated rack for Lostwax: real Ironic, a Redfish BMC and QEMU or Bochs nodes.

    It lives in a network namespace of its own, with no route out.
    """


def _fail(message: str, cause: BaseException | None, status: int) -> None:
    click.echo("\n".join([message, *getattr(cause, "__notes__", [])]), err=True)
    sys.exit(status)


def main() -> None:
    # Being terminated takes the way out that Ctrl-C does, which removes a private lab's disks.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(cli(standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort as error:
        _fail("Interrupted.", error.__cause__, 128 + signal.SIGINT)
    except (LabError, OSError) as error:
        _fail(f"Error: {error}", error, 1)
