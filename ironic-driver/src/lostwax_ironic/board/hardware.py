"""The ``lostwax-board`` hardware type, and its deploy interface."""

from ironic.conf import CONF
from ironic.drivers import redfish
from ironic.drivers.modules import noop
from ironic.drivers.modules.redfish import management as redfish_management, power as redfish_power

from lostwax_ironic import hardware, power
from lostwax_ironic.board.boot import BoardBoot
from lostwax_ironic.board.deploy import VolumeDeploy
from lostwax_ironic.board.move.interface import MoveSteps


class BoardDeploy(MoveSteps, VolumeDeploy):
    """The ``lostwax-board`` deploy interface."""


def _only(kind: str, *working: type) -> property:
    """List the interfaces of a kind that work on a board.

    A conductor does not start unless each of its types takes its ``default_*_interface``. Where
    one is set, all that a server takes therefore follow.
    """

    def supported(_: object) -> list[type]:
        has_default = getattr(CONF, f"default_{kind}_interface") is not None
        servers = getattr(hardware.LostwaxHardware(), f"supported_{kind}_interfaces")
        return list(dict.fromkeys([*working, *(servers if has_default else ())]))

    return property(supported)


class BoardHardware(redfish.RedfishHardware):
    """A compute board or a VM slot of a base server that runs ``lostwax-board``."""

    supported_bios_interfaces = _only("bios", noop.NoBIOS)
    supported_boot_interfaces = _only("boot", BoardBoot)
    supported_deploy_interfaces = _only("deploy", BoardDeploy)
    supported_firmware_interfaces = _only("firmware", noop.NoFirmware)
    supported_inspect_interfaces = _only("inspect", noop.NoInspect)
    supported_management_interfaces = _only("management", redfish_management.RedfishManagement)
    supported_network_interfaces = _only(
        "network", *redfish.RedfishHardware().supported_network_interfaces
    )
    supported_power_interfaces = _only("power", power.LostwaxPower, redfish_power.RedfishPower)
    supported_raid_interfaces = _only("raid", noop.NoRAID)
    supported_rescue_interfaces = _only("rescue", noop.NoRescue)
    supported_vendor_interfaces = _only("vendor", noop.NoVendor)
