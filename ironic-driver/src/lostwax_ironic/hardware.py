"""The ``lostwax`` hardware type."""

from ironic.drivers import redfish
from ironic.drivers.modules.network import noop as noop_network
from ironic.drivers.modules.redfish import management as redfish_management

from lostwax_ironic import boot, deploy


class LostwaxHardware(redfish.RedfishHardware):
    """A Redfish server that boots its instance at once and fills its disk meanwhile."""

    @property
    def supported_boot_interfaces(self) -> list[type]:
        """Only ours: the stock ones eject the media when the instance starts."""
        return [boot.LostwaxBoot]

    @property
    def supported_deploy_interfaces(self) -> list[type]:
        """Only ours."""
        return [deploy.LostwaxDeploy]

    @property
    def supported_management_interfaces(self) -> list[type]:
        """Only one that can set the boot device and read it back."""
        return [redfish_management.RedfishManagement]

    @property
    def supported_network_interfaces(self) -> list[type]:
        """Only ``noop``: the others may give the management port to the tenant."""
        return [noop_network.NoopNetwork]
