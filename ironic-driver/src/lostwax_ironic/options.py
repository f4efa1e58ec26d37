"""The ``[lostwax]`` option group, which ``conf`` registers."""

from oslo_config import cfg, types

GROUP = cfg.OptGroup("lostwax", title="Lostwax streaming deployment")
DEFAULT_WIRE_PORT = 7470
MAX_WIRE_ADDRESSES = 4
MAX_DOWNTIME_MS = 60_000
LAST_VLAN = 4094

MODERATION_LIMITS = {
    "guest_io_threshold": 10_000_000,
    "write_interval_ms": 60_000,
    "suspend_interval_ms": 600_000,
    "busy_share_percent": 100,
}
POLICIES = ("vanish", "resident")
SETTINGS = ("policy", "background_copy", "boot_profile", *MODERATION_LIMITS)
"""The options that a node, a flavor or an instance may override."""
_OVERRIDABLE = "A node, a flavor or an instance may override this: see fixed_settings."


def _moderation(name: str, meaning: str) -> cfg.Opt:
    return cfg.IntOpt(
        name,
        min=0,
        max=MODERATION_LIMITS[name],
        mutable=True,
        help=f"{meaning} If unset, the image service's default holds. {_OVERRIDABLE}",
    )


OPTIONS: list[cfg.Opt] = [
    cfg.ListOpt(
        "api_url",
        item_type=types.URI(schemes=["http", "https"]),
        default=["http://127.0.0.1:7471"],
        help="Base URL of the image service's HTTP API, as the conductor reaches it. "
        "Those of several replicas, with commas between, are tried in turn.",
    ),
    cfg.StrOpt(
        "api_token",
        secret=True,
        help="Bearer token of the image service: the contents of its --token-file.",
    ),
    cfg.StrOpt(
        "api_ca_file",
        help="PEM file with the certificate authorities to trust for an https api_url, in place "
        "of the usual ones.",
    ),
    cfg.StrOpt(
        "wire_address",
        sample_default=f"192.0.2.1:{DEFAULT_WIRE_PORT}",
        help="IPv4 address and UDP port of the image service, as a node's management NIC "
        f"reaches it. The port defaults to {DEFAULT_WIRE_PORT}. Up to {MAX_WIRE_ADDRESSES} "
        "replicas may be given, with commas between. Required.",
    ),
    cfg.StrOpt(
        "hypervisor_path",
        default="/usr/share/lostwax/lostwax.efi",
        help="Path of lostwax.efi on the conductor.",
    ),
    cfg.StrOpt(
        "policy",
        default="vanish",
        choices=[
            ("vanish", "It leaves, and the node boots from its disk."),
            ("resident", "It sleeps, keeps the management NIC, and stays the boot device."),
        ],
        mutable=True,
        help=f"What the hypervisor does once the disk is filled. {_OVERRIDABLE}",
    ),
    cfg.BoolOpt(
        "background_copy",
        default=True,
        mutable=True,
        help="Whether to copy the blocks that neither the instance nor its boot profile has asked "
        f"for. Without it the hypervisor stays. {_OVERRIDABLE}",
    ),
    _moderation(
        "guest_io_threshold",
        "Disk commands a second above which the instance is busy, and the copy stands back.",
    ),
    _moderation("write_interval_ms", "Least time between two writes of the background copy."),
    _moderation("suspend_interval_ms", "How long the copy stands back after a busy moment."),
    _moderation(
        "busy_share_percent",
        "Share of the time that the copy keeps while it stands back. With 0, an instance that is "
        "always busy never gets its whole disk.",
    ),
    cfg.BoolOpt(
        "boot_profile",
        default=True,
        mutable=True,
        help="Whether to fetch ahead what the image's first boot read, or else to record that. "
        + _OVERRIDABLE,
    ),
    cfg.ListOpt(
        "fixed_settings",
        item_type=types.String(choices=["all", *SETTINGS]),
        default=[],
        mutable=True,
        help="Options that no node, flavor or instance may override: 'all', or some of "
        f"{', '.join(SETTINGS)}. A node's driver_info/lostwax_fixed_settings closes more to "
        "flavors and instances.",
    ),
    cfg.ListOpt(
        "hide_devices",
        default=["usb", "vga"],
        mutable=True,
        help="PCI devices that a resident instance does not see, so that they do not keep it from "
        "migrating: usb, vga, ids such as 1a03:2000, or addresses such as 00:1f.2. It counts from "
        "the next deployment. A node's driver_info/lostwax_hide_devices overrides this.",
    ),
    cfg.ListOpt(
        "ignore_devices",
        default=[],
        mutable=True,
        help="PCI devices, in the same form, whose state a migration or a checkpoint may leave "
        "behind. A node's driver_info/lostwax_ignore_devices overrides this.",
    ),
    cfg.BoolOpt(
        "require_fence",
        default=False,
        mutable=True,
        help="Whether every new instance on a node of the hardware type lostwax is fenced, asked "
        "for or not. A node's driver_info/lostwax_require_fence overrides this.",
    ),
    cfg.ListOpt(
        "fence_networks",
        default=[],
        mutable=True,
        help="IPv4 and IPv6 networks that a fenced instance may reach besides its cluster, such "
        "as its gateway's address and its storage. It counts for running instances too. A node's "
        "driver_info/lostwax_fence_networks overrides this.",
    ),
    cfg.ListOpt(
        "fence_vlans",
        item_type=types.Integer(min=0, max=LAST_VLAN),
        default=[0],
        mutable=True,
        help="802.1Q tags that a fenced instance may use, with 0 for untagged frames. It counts "
        "for running instances too. A node's driver_info/lostwax_fence_vlans overrides this.",
    ),
    cfg.IntOpt(
        "fence_silence_timeout",
        default=600,
        min=0,
        mutable=True,
        help="Seconds that a fenced instance's node may be on while its hypervisor is silent, "
        "before it is powered off and its ports are unbound. It must cover a reboot with the "
        "firmware's self-test. With 0 that never happens.",
    ),
    cfg.IntOpt(
        "downtime_ms",
        default=300,
        min=1,
        max=MAX_DOWNTIME_MS,
        mutable=True,
        help="The pause that a migration or a checkpoint aims for, unless its request names one.",
    ),
    cfg.IntOpt(
        "transfer_timeout",
        default=86_400,
        min=0,
        mutable=True,
        help="Seconds after which a migration, checkpoint, snapshot or restore is cancelled. With "
        "0 there is no limit.",
    ),
    cfg.IntOpt(
        "transfer_silence_timeout",
        default=60,
        min=1,
        mutable=True,
        help="Seconds that the hypervisors of a transfer may be silent. Before the hand-over it "
        "is then cancelled. After it, the records move without their word.",
    ),
    cfg.IntOpt(
        "slow_copy_timeout",
        default=0,
        min=0,
        mutable=True,
        help="Seconds from the start of a deployment after which its flavor and instance have no "
        "more say in background_copy and the copy's moderation, so that a tenant cannot hold the "
        "copy back for ever. With 0 there is no limit.",
    ),
    cfg.IntOpt(
        "status_interval",
        default=10,
        min=0,
        mutable=True,
        help="Least seconds between two updates of the figures in a node's "
        "properties/lostwax_status, and between their notifications. A new state shows at once.",
    ),
    cfg.IntOpt(
        "import_timeout",
        default=3600,
        min=1,
        help="Seconds that the image service may take to import an image.",
    ),
    cfg.IntOpt(
        "contact_timeout",
        default=900,
        min=1,
        help="Seconds from power-on until the hypervisor must have reached the image service. "
        "It includes the firmware's self-test.",
    ),
    cfg.IntOpt(
        "boot_timeout",
        default=1800,
        min=1,
        help="Seconds from power-on until the operating system must have taken over from the "
        "firmware.",
    ),
    cfg.IntOpt(
        "erase_timeout",
        default=3600,
        min=1,
        help="Seconds that a base server may take to erase a board's volume.",
    ),
    cfg.IntOpt(
        "outage_timeout",
        default=120,
        min=0,
        help="Seconds that the image service's API may be unreachable before a node that is "
        "being deployed fails. Active nodes wait for as long as it takes.",
    ),
    cfg.IntOpt(
        "orphan_timeout",
        default=3600,
        min=0,
        help="Seconds after which a deployment is revoked that this Ironic made, but no node has "
        "on record, as when its node was deleted. Until then the node can be enrolled and adopted "
        "again. The image service's records of ended transfers stay as long. With 0 both stay.",
    ),
    cfg.FloatOpt(
        "poll_interval",
        default=5.0,
        min=0.1,
        help="Seconds between two looks at each unfinished deployment.",
    ),
    cfg.FloatOpt(
        "resident_poll_interval",
        default=30.0,
        min=0.1,
        help="Seconds between two looks at each resident hypervisor.",
    ),
    cfg.IntOpt(
        "power_off_timeout",
        default=300,
        min=1,
        mutable=True,
        help="Seconds that a node may take to power off, including the time in which its BMC "
        "says PoweringOff.",
    ),
    cfg.IntOpt(
        "boot_override_timeout",
        default=30,
        min=0,
        mutable=True,
        help="Seconds that a BMC may take to show a boot override that it has accepted.",
    ),
    cfg.IntOpt(
        "media_check_interval",
        default=60,
        min=1,
        help="Seconds between two checks of [deploy]http_root, which delete boot media that no "
        "node owns, and make missing ones again.",
    ),
    # Ironic looks this one up in the group that is named after the node's hardware type.
    cfg.StrOpt(
        "verify_ca",
        default="${redfish.verify_ca}",
        help="CA certificates for the BMCs of nodes whose redfish_verify_ca is unset or true.",
    ),
]


def list_opts() -> list[tuple[cfg.OptGroup, list[cfg.Opt]]]:
    """Return the options for ``oslo-config-generator``."""
    return [(GROUP, OPTIONS)]
