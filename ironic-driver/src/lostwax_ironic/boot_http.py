"""The ``lostwax-https`` boot interface."""

from ironic.common import boot_devices
from ironic.conductor.task_manager import TaskManager
from ironic.drivers.modules.redfish import boot as redfish_boot

from lostwax_ironic import bmc, override
from lostwax_ironic.boot import HypervisorBoot


class LostwaxHttpsBoot(HypervisorBoot, redfish_boot.RedfishHttpsBoot):
    """``redfish-https``, and the hypervisor from an ISO that the firmware downloads.

    The URL reaches the firmware through the BMC, and never by DHCP.
    """

    def _attach(self, task: TaskManager, system: bmc.System, url: str) -> None:
        override.always(task, system, boot_devices.UEFIHTTP, url)
