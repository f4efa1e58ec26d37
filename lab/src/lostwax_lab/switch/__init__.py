"""The rack's top-of-rack switch, as Neutron drives it.

Neutron runs in an environment of its own, so this package needs only the standard library there.
"""

from pathlib import Path

from lostwax_lab import network

MECHANISM = "lostwax-lab"

NEUTRON_SETTINGS: dict[str, dict[str, object]] = {
    "ml2": {
        "mechanism_drivers": MECHANISM,
        "type_drivers": "flat,vlan",
        "project_network_types": "vlan",
    },
    "ml2_type_flat": {"flat_networks": ",".join(switch.name for switch in network.SWITCHES)},
    "ml2_type_vlan": {"network_vlan_ranges": f"{network.TENANT.name}:100:199"},
}


def install(folder: Path) -> None:
    """Fill a folder so that a Neutron with it on its `PYTHONPATH` finds the mechanism driver."""
    metadata = folder / "lostwax_lab_switch-0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text(
        "Metadata-Version: 2.1\nName: lostwax-lab-switch\nVersion: 0\n"
    )
    (metadata / "entry_points.txt").write_text(
        f"[neutron.ml2.mechanism_drivers]\n{MECHANISM} = {__name__}.ml2:RackSwitch\n"
    )
    package = Path(__file__).parents[1]
    (folder / package.name).symlink_to(package)
