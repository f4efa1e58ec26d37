"""``compute_driver = ironic_lostwax.IronicDriver``: Nova's Ironic driver, with live migration.

Nova loads drivers only from ``nova/virt/``, so this file is copied there. It tells a bare-metal
driver by the word "ironic" in its name.
"""

from typing import Any

from nova import exception, version
from nova.compute import utils
from nova.virt.ironic import driver

from lostwax_nova import release

_REFUSAL = release.refusal(version.version_string())


class _Unmoving(driver.IronicDriver):
    def check_can_live_migrate_destination(self, *args: Any, **options: Any) -> None:
        raise exception.MigrationPreCheckError(reason=_REFUSAL)


def _base() -> Any:
    if _REFUSAL:
        return _Unmoving
    from lostwax_nova.compute import MigratingDriver

    return MigratingDriver


class IronicDriver(_base()):  # type: ignore[misc]
    def rebuild(self, context: Any, instance: Any, **options: Any) -> None:
        """Ask to reimage a boot volume only if there is one.

        From microversion 2.93, Nova 34's API asks for that in every rebuild, and its Ironic driver
        then refuses them all as "volume backed".
        """
        if not utils.is_volume_backed_instance(context, instance, options["bdms"]):
            options["reimage_boot_volume"] = False
        super().rebuild(context, instance, **options)
