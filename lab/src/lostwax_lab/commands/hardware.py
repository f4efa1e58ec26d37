"""The options that describe a node."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import click
from click.core import ParameterSource

from lostwax_lab.bmc import quirks
from lostwax_lab.errors import LabError
from lostwax_lab.machine import emulators
from lostwax_lab.machine.hardware import (
    BOCHS_CPUS,
    CONTROLLERS,
    EMULATORS,
    IOMMUS,
    MIB,
    NICS,
    Hardware,
)


class Supported(click.Choice):  # type: ignore[type-arg]
    """A choice of hardware, which refuses the rest by name."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if value.lower() not in self.choices:
            self.fail(f"{value} is not supported yet. Use {' or '.join(self.choices)}.", param, ctx)
        return str(value.lower())


def _option(name: str, kind: Any, default: object, text: str) -> Callable[[Any], Any]:
    return click.option(name, type=kind, default=default, show_default=True, help=text)


vendor_option = _option(
    "--cpu-vendor", Supported(list(BOCHS_CPUS)), "amd", "Intel means Bochs, ide and e1000."
)
_OPTIONS = (
    _option("--controller", Supported(CONTROLLERS), Hardware.controller, "Disk controller."),
    _option("--nic", Supported(NICS), Hardware.nic, "Management NIC."),
    _option("--cpus", click.IntRange(1, 64), Hardware.cpus, "Number of CPUs."),
    vendor_option,
    _option("--emulator", Supported(EMULATORS), None, "The default is qemu, where it can."),
    _option("--memory-mib", click.IntRange(256, 1 << 20), 2048, "Memory."),
    _option("--iommu", Supported(IOMMUS), None, "Add an IOMMU."),
    _option("--sector-bytes", Supported(["512", "4096"]), "512", "The disk's sector size."),
    _option("--disk-mib-per-second", click.IntRange(1, 1 << 20), None, "Limit the disk's rate."),
    click.option("--no-write-cache", is_flag=True, help="Turn the disk's write cache off."),
    click.option("--no-discard", is_flag=True, help="Make the disk ignore TRIM and deallocation."),
    click.option(
        "--bmc-quirk",
        metavar="QUIRK",
        multiple=True,
        help=f"Make the BMC stray: {', '.join(quirks.Quirk)}.",
    ),
)


def untyped(base: Hardware, *names: str) -> dict[str, Any]:
    """What a kind of node has for those of these options that the user has left out."""
    source = click.get_current_context().get_parameter_source
    return {name: getattr(base, name) for name in names if source(name) is ParameterSource.DEFAULT}


def kind_of_node(cpu_vendor: str, emulator: str | None = None) -> Hardware:
    if cpu_vendor == "intel" and emulator == "qemu":
        raise LabError("QEMU does not emulate VT-x. Leave --emulator out, or make it bochs.")
    on_bochs = cpu_vendor == "intel" or emulator == "bochs"
    return Hardware.on_bochs(cpu_vendor) if on_bochs else Hardware()


def hardware_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command these options, and pass them to it as one `hardware`."""

    @functools.wraps(command)
    def with_hardware(**options: Any) -> None:
        rate = options.pop("disk_mib_per_second")
        plain = ("controller", "nic", "cpus", "memory_mib", "iommu")
        base = kind_of_node(options.pop("cpu_vendor"), options.pop("emulator"))
        options |= untyped(base, "controller", "nic")
        hardware = replace(
            base,
            **{name: options.pop(name) for name in plain},
            sector_bytes=int(options.pop("sector_bytes")),
            disk_bytes_per_second=rate and rate * MIB,
            write_cache=not options.pop("no_write_cache"),
            discard=not options.pop("no_discard"),
            bmc_quirks=tuple(sorted(quirks.parse(options.pop("bmc_quirk")))),
        )
        emulators.check(hardware)
        command(hardware=hardware, **options)

    for option in reversed(_OPTIONS):
        option(with_hardware)
    return with_hardware
