"""What the three boot interfaces share, and the one for virtual media."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sushy
from ironic.common import boot_devices, boot_modes, exception, states
from ironic.conductor import periodics, utils as manager_utils
from ironic.conductor.task_manager import TaskManager
from ironic.drivers import base
from ironic.drivers.modules import boot_mode_utils
from ironic.drivers.modules.redfish import boot as redfish_boot, management as redfish_management
from ironic.objects.node import Node

from lostwax_ironic import (
    bmc,
    client,
    conf,
    iso,
    management_nic,
    names,
    override,
    polling,
    publisher,
    record,
    revocation,
    secure_boot,
    sharing,
    sweep,
    vectors,
    virtual_cd,
)
from lostwax_ironic.client import Credentials
from lostwax_ironic.conf import CONF
from lostwax_ironic.errors import CopyInProgress, Fenced, MediaFailed, Unsupported


class HypervisorBoot(base.BootInterface):
    """Boots the hypervisor. Goes before a stock boot interface, which does everything else.

    The stock methods all take the node's boot path for themselves. Each is held back while the
    disk is being filled, since the node cannot boot without the hypervisor.
    """

    def __init__(self) -> None:
        super().__init__()
        publisher.mask_logs()

    def get_properties(self) -> dict[str, Any]:
        """Describe the ``driver_info`` fields."""
        ours = {**management_nic.PROPERTIES, **sharing.PROPERTIES, **vectors.PROPERTIES}
        return {**super().get_properties(), **ours}

    def validate(self, task: TaskManager) -> None:
        """Check what the agent needs, unless neither deployment nor cleaning will boot it."""
        if not (streams(task.node) and manager_utils.skip_automated_cleaning(task.node)):
            super().validate(task)

    def validate_rescue(self, task: TaskManager) -> None:
        """Refuse a rescue until the disk is whole, and that of a fenced instance."""
        refuse_while_needed(task, "rescue the node")
        super().validate_rescue(task)

    def prepare_ramdisk(self, task: TaskManager, ramdisk_params: dict[str, Any]) -> None:
        """Set the node to boot the agent."""
        revocation.make_way(task.node, streams=streams(task.node))
        refuse_while_needed(task, "boot the agent")
        super().prepare_ramdisk(task, ramdisk_params)

    def clean_up_ramdisk(self, task: TaskManager) -> None:
        """Take away the agent, which cannot be there during the copy."""
        if not record.is_copying(task.node):
            super().clean_up_ramdisk(task)

    def prepare_instance(self, task: TaskManager) -> None:
        """Set the node to boot its instance: from the disk, or through a resident hypervisor."""
        revocation.make_way(task.node, streams=streams(task.node))
        if not record.needs_media(task.node):
            super().prepare_instance(task)
        elif not record.is_copying(task.node):
            credentials = _credentials(task.node)
            # The agent may have had the management port, which then has a new address.
            publisher.withdraw(task.node)
            self._hand_over(task, credentials)

    def clean_up_instance(self, task: TaskManager) -> None:
        """Take away what the instance boots from."""
        revocation.make_way(task.node, streams=streams(task.node))
        refuse_while_needed(task, "eject the boot media")
        super().clean_up_instance(task)

    def obstacle(self, task: TaskManager) -> Unsupported | None:
        """Say why this way of booting cannot bring the hypervisor to the node."""
        return None

    def validate_hypervisor(self, task: TaskManager) -> None:
        """Check that boot media can be made for the node, and that it can be cleaned later."""
        if reason := obstacle(task):
            raise reason
        conf.hypervisor()
        conf.wire_address()
        management_nic.of(task)
        vectors.setting(task.node)
        self._validate_media(task)
        if not manager_utils.skip_automated_cleaning(task.node):
            try:
                super().validate(task)
            except exception.MissingParameterValue as error:
                raise exception.MissingParameterValue(
                    f"Automated cleaning is on, and needs an agent ramdisk. {error}"
                ) from error

    def prepare_hypervisor(self, task: TaskManager, credentials: Credentials) -> None:
        """Make a node that is off boot the hypervisor for this deployment at every start."""
        self._prepare(task, self._media(task, credentials))
        # Last, since some BMCs start the node to apply it, and no old OS may boot then.
        boot_mode_utils.configure_secure_boot_if_needed(task)

    def settle_secure_boot(self, task: TaskManager) -> None:
        """Spare ``prepare_hypervisor`` the start and the power cut by which some BMCs apply it.

        The media for that start have no deployment, and only check the machine and halt.
        """
        if boot_mode_utils.is_secure_boot_requested(task.node):
            self._prepare(task, self._publish(task, "secure boot", "version = 1\nmode = check\n"))
            boot_mode_utils.configure_secure_boot_if_needed(task)

    def take_over_hypervisor(self, task: TaskManager) -> None:
        """Make the node's next start use this conductor's media. Leaves its power alone."""
        self._hand_over(task, _credentials(task.node))

    def switch_to_disk(self, task: TaskManager) -> None:
        """Make a node with a whole disk independent of its media. Safe to repeat."""
        system = bmc.system(task.node)
        override.always(task, system, boot_devices.DISK)
        self._detach(system)
        publisher.withdraw(task.node)

    def prepare_check(self, task: TaskManager, credentials: Credentials) -> None:
        """Make a node that is off boot the hypervisor's check mode, and report to the service."""
        self._prepare(task, self._media(task, credentials, "mode = check\n"))

    def clean_up_check(self, task: TaskManager) -> None:
        """Undo ``prepare_check``, however far it got."""
        publisher.withdraw(task.node)
        with _discreetly("remove"):
            system = bmc.system(task.node)
            self._detach(system)
            override.clear(system)

    def _validate_media(self, task: TaskManager) -> None:
        """Check what ``_publish`` needs."""
        publisher.check(task.node)
        if program := iso.missing_program():
            raise exception.InvalidParameterValue(
                f"The conductor needs the program {program} to make boot media: install mtools"
            )

    def _publish(self, task: TaskManager, key: str, settings: str) -> str:
        """Put the hypervisor and its settings on the web server, and return the URL to boot."""
        return publisher.publish(task.node, iso.build(conf.hypervisor(), settings), key=key)

    @abstractmethod
    def _attach(self, task: TaskManager, system: bmc.System, url: str) -> None:
        """Make the node boot ``url`` at every start. Must be safe to repeat while it runs."""

    def _detach(self, system: bmc.System) -> None:
        """Undo what ``_attach`` did beside setting the boot device."""

    def _media(self, task: TaskManager, credentials: Credentials, more: str = "") -> str:
        settings = iso.config(credentials, conf.wire_address(), management_nic.of(task))
        settings += vectors.setting(task.node)
        if hidden := record.hidden(task.node):
            settings += f"hide = {', '.join(hidden)}\n"
        # A check's media and a cold transfer's have a deployment of their own, and run no guest.
        if (fence := record.fence(task.node)) and fence.deployment == credentials.deployment:
            settings += "fence = yes\n"
        elif sharing.is_on(task.node) and record.has_deployment(task.node, credentials.deployment):
            settings += "share = yes\n"
        return self._publish(task, credentials.deployment + credentials.key, settings + more)

    def _hand_over(self, task: TaskManager, credentials: Credentials) -> None:
        url = self._media(task, credentials)
        with _discreetly("hand over"):
            self._attach(task, bmc.system(task.node), url)

    def _prepare(self, task: TaskManager, url: str) -> None:
        node = task.node
        # Left unset, Ironic would adopt whichever mode the BMC is in.
        node.set_driver_internal_info("deploy_boot_mode", boot_modes.UEFI)
        node.save()
        system = bmc.system(node)
        if system.boot.get("mode") is not sushy.BootSourceOverrideMode.UEFI:
            boot_mode_utils.sync_boot_mode(task)
            system = bmc.system(node)
        secure_boot.check_trust(node, system)
        with _discreetly("insert"):
            self._attach(task, system, url)

    @periodics.periodic(spacing=lambda: CONF.lostwax.media_check_interval)
    def _sweep_media(self, manager: Any, context: Any) -> None:
        sweep.run(context)

    @periodics.node_periodic(
        purpose="restoring boot media",
        spacing=lambda: CONF.lostwax.media_check_interval,
        filters={"reserved": False, "provision_state": states.ACTIVE},
        predicate_extra_fields=["driver_internal_info"],
        predicate=lambda node: record.needs_media(node) and not publisher.files_of(node),
    )
    def _restore_media(self, task: TaskManager, manager: Any, context: Any) -> None:
        """Make up for an emptied web root. Media that had a random URL get a new one."""
        with polling.contained(task):
            task.upgrade_lock(retry=False)
            if task.node.provision_state == states.ACTIVE and record.needs_media(task.node):
                self.take_over_hypervisor(task)


class LostwaxBoot(HypervisorBoot, redfish_boot.RedfishVirtualMediaBoot):
    """``redfish-virtual-media``, and the hypervisor on a virtual CD."""

    def clean_up_ramdisk(self, task: TaskManager) -> None:
        """Take away the agent's CD, but leave a node that has just been rescued running.

        Ironic 39 comes here as a rescue succeeds, and the stock method powers the node off.
        """
        if task.node.provision_state == states.RESCUING and not record.is_copying(task.node):
            self._eject_all(task)
        else:
            super().clean_up_ramdisk(task)

    def obstacle(self, task: TaskManager) -> Unsupported | None:
        """Refuse file shares: whoever can list one would find the key."""
        protocol = _protocol(task.node)
        if protocol in (None, "HTTP", "HTTPS"):
            return None
        return Unsupported(
            what=f"virtual media over {protocol}",
            cure="take vmedia_transport_protocol out of driver_info",
        )

    def _attach(self, task: TaskManager, system: bmc.System, url: str) -> None:
        virtual_cd.insert(system, url, _protocol(task.node))
        override.always(task, system, boot_devices.CDROM)

    def _detach(self, system: bmc.System) -> None:
        virtual_cd.eject(system)


def obstacle(task: TaskManager) -> Unsupported | None:
    """Say why the node's interfaces cannot boot the hypervisor."""
    node, driver = task.node, task.driver
    if not isinstance(driver.boot, HypervisorBoot):
        return Unsupported(
            what=f"the boot interface {node.get_interface('boot')}",
            cure="use lostwax, lostwax-https or lostwax-ipxe",
        )
    if not isinstance(driver.management, redfish_management.RedfishManagement):
        return Unsupported(
            what=f"the management interface {node.get_interface('management')}",
            cure="use lostwax or redfish, which can set the boot device",
        )
    if node.driver_info.get("force_persistent_boot_device") == "Never":
        return Unsupported(
            what="one-time boot overrides",
            cure="take force_persistent_boot_device out of driver_info, because the node must "
            "find its boot media at every restart",
        )
    return driver.boot.obstacle(task)


def streams(node: Node) -> bool:
    """Tell whether the node is deployed by the hypervisor, and not by an agent."""
    return bool(node.get_interface("deploy") == names.SERVER)


def refuse_while_needed(task: TaskManager, action: str) -> None:
    """Raise if the node cannot boot without its media, or must not."""
    if record.is_fenced(task.node):
        raise Fenced(action=action, cure="it boots through its hypervisor until it is undeployed")
    if record.is_copying(task.node):
        raise CopyInProgress(action=action)


def _credentials(node: Node) -> Credentials:
    return client.connect().credentials(record.deployment(node))


def _protocol(node: Node) -> str | None:
    return str(node.driver_info.get("vmedia_transport_protocol") or "").upper() or None


@contextmanager
def _discreetly(action: str) -> Iterator[None]:
    """Keep the URL out of errors, which become the node's ``last_error``."""
    try:
        yield
    except sushy.exceptions.SushyError as error:
        raise MediaFailed(action=action, reason=publisher.mask(str(error))) from None
    except exception.IronicException as error:
        error.args = (publisher.mask(str(error)),)
        raise error from None
