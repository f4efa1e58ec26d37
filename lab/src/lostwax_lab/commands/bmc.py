"""The options of `up` that describe the nodes' CPUs, firmware, tenant NICs and BMCs."""

import functools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import click

from lostwax_lab.bmc import quirks
from lostwax_lab.commands.hardware import kind_of_node, untyped, vendor_option
from lostwax_lab.errors import LabError
from lostwax_lab.guests import ipxe
from lostwax_lab.machine import bochs
from lostwax_lab.machine.hardware import TENANT_NICS, Hardware

_FEATURES = {
    "secure_boot": "Give new nodes firmware with Secure Boot, turned on.",
    "network_boot": "Let new nodes boot by PXE and UEFI HTTP boot.",
    "bmc_login": "Make new nodes' BMCs ask for a login.",
}


def _quirks_by_node(words: tuple[str, ...], names: list[str]) -> dict[str, list[str]]:
    chosen = defaultdict(list)
    for word in words:
        node, _, quirk = word.rpartition("=")
        if node and node not in names:
            raise LabError(f"--bmc-quirk names {node!r}. The nodes are: {', '.join(names)}.")
        quirks.parse([quirk])
        for name in [node] if node else names:
            chosen[name].append(quirk)
    return {name: sorted(quirks.parse(each)) for name, each in chosen.items()}


def node_names(count: int) -> list[str]:
    return [f"node-{number}" for number in range(count)]


def bmc_options(command: Callable[..., None]) -> Callable[..., None]:
    """Pass these options to a command with `nodes`, as `hardware` and each node's `quirks`."""

    @functools.wraps(command)
    def with_bmc(bmc_quirk: tuple[str, ...], **options: Any) -> None:
        chosen = _quirks_by_node(bmc_quirk, node_names(options["nodes"]))
        base = kind_of_node(options.pop("cpu_vendor"))
        options |= untyped(base, "tenant_nic")
        hardware = replace(base, **{name: options.pop(name) for name in (*_FEATURES, "tenant_nic")})
        if hardware.is_bochs:
            bochs.check(hardware)
        if hardware.network_boot:
            ipxe.ensure()
        command(hardware=hardware, quirks=chosen, **options)

    click.option(
        "--bmc-quirk",
        metavar="[NODE=]QUIRK",
        multiple=True,
        help=f"Set the quirks of one BMC or of all, new or not: {', '.join(quirks.Quirk)}.",
    )(with_bmc)
    click.option(
        "--tenant-nic",
        type=click.Choice(TENANT_NICS),
        default=Hardware.tenant_nic,
        show_default=True,
        help="New nodes' tenant NIC. Live migration needs another than virtio-net.",
    )(with_bmc)
    for name, text in reversed(_FEATURES.items()):
        click.option(f"--{name.replace('_', '-')}", is_flag=True, help=text)(with_bmc)
    vendor_option(with_bmc)
    return with_bmc
