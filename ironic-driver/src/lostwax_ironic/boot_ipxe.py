"""The ``lostwax-ipxe`` boot interface.

Ironic's own iPXE scripts are named after a node's MAC address and UUID, so any neighbour can fetch
them. Ours has a secret URL, which the DHCP server tells only to iPXE on the management NIC.
"""

from typing import Any

from ironic.common import boot_devices, dhcp_factory, pxe_utils, states
from ironic.conductor.task_manager import TaskManager
from ironic.conf import CONF
from ironic.drivers.modules import ipxe
from ironic.drivers.modules.network.noop import NoopNetwork
from ironic.objects.port import Port

from lostwax_ironic import bmc, conf, management_nic, override, publisher
from lostwax_ironic.boot import HypervisorBoot, streams
from lostwax_ironic.errors import BadOption, MediaFailed, Unsupported


class LostwaxIpxeBoot(HypervisorBoot, ipxe.iPXEBoot):
    """``ipxe``, and the hypervisor from a script that passes its settings on the command line."""

    def obstacle(self, task: TaskManager) -> Unsupported | None:
        """Refuse to do without a way of telling one node a secret."""
        if CONF.dhcp.dhcp_provider == "none":
            return Unsupported(
                what="iPXE with static DHCP, where any node could fetch another's key",
                cure="set [dhcp]dhcp_provider to neutron or dnsmasq, or use the boot interface "
                "lostwax or lostwax-https",
            )
        if CONF.dhcp.dhcp_provider == "neutron" and isinstance(task.driver.network, NoopNetwork):
            return Unsupported(
                what="iPXE with Neutron's DHCP and the network interface noop",
                cure="use the network interface lostwax-flat or lostwax-neutron",
            )
        if (mac := management_nic.find_mac(task)) and _management_port(task) is None:
            return Unsupported(
                what="iPXE through another NIC than the management NIC",
                cure=f"give the node a port {mac} with pxe_enabled set",
            )
        return None

    def _validate_media(self, task: TaskManager) -> None:
        if not (CONF.deploy.http_url and CONF.deploy.http_root):
            raise BadOption(
                option="[deploy]http_url",
                problem="and [deploy]http_root must name a web server that the node can reach",
            )

    def _publish(self, task: TaskManager, key: str, settings: str) -> str:
        def publish(content: bytes, suffix: str) -> str:
            where = CONF.deploy.http_url
            return publisher.publish(task.node, content, key=key, suffix=suffix, base_url=where)

        hypervisor = publish(conf.hypervisor().read_bytes(), ".efi")
        return publish(script(hypervisor.rpartition("/")[2], settings).encode("ascii"), ".ipxe")

    def _attach(self, task: TaskManager, system: bmc.System, url: str) -> None:
        dhcp_factory.DHCPFactory().update_dhcp(task, _dhcp_options(task, url), _vifs(task))
        override.always(task, system, boot_devices.PXE)

    def _check_boot_status(self, task: TaskManager) -> None:
        """Spare our waits ``[pxe]boot_retry_timeout``, which reboots until an agent answers."""
        if not (streams(task.node) and task.node.provision_state == states.DEPLOYWAIT):
            super()._check_boot_status(task)


def script(hypervisor: str, settings: str) -> str:
    """Return a script for the text of ``LOSTWAX.CFG``. If it fails, the firmware goes on."""
    words = " ".join(settings.replace(" ", "").split())
    return f"#!ipxe\nchain --name lostwax.efi {hypervisor} {words} ||\nexit 1\n"


def _management_port(task: TaskManager) -> Port | None:
    mac = management_nic.mac(task)
    return next((port for port in task.ports if port.address == mac and port.pxe_enabled), None)


def _dhcp_options(task: TaskManager, url: str) -> list[dict[str, Any]]:
    """Return Ironic's own options, with our script in place of its common one.

    The firmware's PXE client, whose answers are broadcast, is only told where iPXE is.
    """
    common = f"{CONF.deploy.http_url}/{CONF.pxe.ipxe_boot_script.rpartition('/')[2]}"
    return [
        {**option, "opt_value": url} if option["opt_value"] == common else option
        for option in pxe_utils.dhcp_options_for_instance(task, ipxe_enabled=True, ip_version=4)
    ]


def _vifs(task: TaskManager) -> dict[str, dict[str, str]]:
    """Name only the management port. By default the tenant's own ports would get the URL too."""
    port = _management_port(task)
    vif = port and port.internal_info.get("provisioning_vif_port_id")
    if CONF.dhcp.dhcp_provider == "neutron" and not vif:
        raise MediaFailed(
            action="announce",
            reason="the management NIC has no port on Neutron's provisioning network, and so "
            "gets no DHCP options; deploy the node again",
        )
    return {"ports": {port.uuid: vif} if port and vif else {}, "portgroups": {}}
