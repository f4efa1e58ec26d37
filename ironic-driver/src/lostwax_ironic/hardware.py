"""The ``lostwax`` hardware type."""

from ironic.drivers import redfish

from lostwax_ironic import (
    boot,
    boot_http,
    boot_ipxe,
    check,
    deploy,
    management,
    network_interfaces,
    power,
    vendor,
)


class LostwaxHardware(redfish.RedfishHardware):
    """A Redfish server that boots its instance at once and fills its disk meanwhile.

    It takes every interface that ``redfish`` does. Ours come first, and so are the defaults.
    """

    @property
    def supported_boot_interfaces(self) -> list[type]:
        """With a stock one the node cannot stream: it ejects the media as the instance starts."""
        ours = [boot.LostwaxBoot, boot_http.LostwaxHttpsBoot, boot_ipxe.LostwaxIpxeBoot]
        return [*ours, *super().supported_boot_interfaces]

    @property
    def supported_deploy_interfaces(self) -> list[type]:
        """``autodetect`` chooses between ours and the stock ones at each deployment."""
        return [deploy.LostwaxDeploy, *super().supported_deploy_interfaces]

    @property
    def supported_inspect_interfaces(self) -> list[type]:
        """Ours run the hypervisor's check mode, and then a stock inspection."""
        ours = [check.LostwaxInspect, check.LostwaxAgentInspect]
        return [*ours, *super().supported_inspect_interfaces]

    @property
    def supported_management_interfaces(self) -> list[type]:
        """Ours keeps the boot media secret, and in their place."""
        return [management.LostwaxManagement, *super().supported_management_interfaces]

    @property
    def supported_power_interfaces(self) -> list[type]:
        """Ours is quicker, and waits out a slow power-off."""
        return [power.LostwaxPower, *super().supported_power_interfaces]

    @property
    def supported_network_interfaces(self) -> list[type]:
        """With a stock one the node cannot stream once a VIF is on its management port."""
        ours = [network_interfaces.LostwaxFlat, network_interfaces.LostwaxNeutron]
        return [*ours, *super().supported_network_interfaces]

    @property
    def supported_vendor_interfaces(self) -> list[type]:
        """Ours lists and deletes checkpoints."""
        return [vendor.LostwaxVendor, *super().supported_vendor_interfaces]
