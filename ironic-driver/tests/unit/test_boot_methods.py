"""What holds for each of the three ways to boot the hypervisor."""

import logging
import shutil
from unittest import mock

import pytest
from ironic import objects
from ironic.common import context, dhcp_factory, states
from ironic.conductor import task_manager
from ironic.dhcp import neutron
from ironic.drivers.modules import ipxe
from ironic.drivers.modules.redfish import boot as redfish_boot

from lostwax_ironic import boot, record
from lostwax_ironic.client import Credentials
from lostwax_ironic.errors import MediaFailed
from lostwax_ironic.record_types import Phase

TWINS = {
    "lostwax": (redfish_boot.RedfishVirtualMediaBoot, "Cd"),
    "lostwax-https": (redfish_boot.RedfishHttpsBoot, "UefiHttp"),
    "lostwax-ipxe": (ipxe.iPXEBoot, "Pxe"),
}
every_method = pytest.mark.parametrize("method", TWINS, indirect=True)
only_ipxe = pytest.mark.parametrize("method", ["lostwax-ipxe"], indirect=True)


class Method:
    """One way of booting, as the node's firmware would see it."""

    def __init__(self, name, bmc, dhcp, configure):
        self.name, (self.twin, self.target) = name, TWINS[name]
        self._bmc, self.dhcp, self._configure = bmc, dhcp, configure

    @property
    def dhcp_options(self):
        options = self.dhcp.update_dhcp_opts.call_args.args[1]
        return {option["opt_name"]: option["opt_value"] for option in options}

    @property
    def url(self):
        if self.target == "Pxe":
            return self.dhcp_options["tag:ipxe,67"]
        return self._bmc.cd.image if self.target == "Cd" else self._bmc.http_boot_uri

    def serve_from(self, root, url):
        root.mkdir(exist_ok=True)
        self.root, self.base_url = root, url
        self._configure("deploy", http_root=str(root), http_url=url)

    def fetch(self, url=None):
        return (self.root / (url or self.url).removeprefix(f"{self.base_url}/")).read_bytes()

    @property
    def files(self):
        return [path for path in self.root.glob("lostwax/*") if path.name != "index.html"]


@pytest.fixture
def method(request, node, bmc, configure, monkeypatch, tmp_path):
    dhcp = mock.create_autospec(neutron.NeutronDHCPApi, instance=True)
    dhcp.supports_ipxe_tag.return_value = True
    monkeypatch.setattr(dhcp_factory.DHCPFactory, "_dhcp_provider", dhcp)
    configure("dhcp", dhcp_provider="dnsmasq")
    configure("pxe", tftp_master_path="")
    [port] = objects.Port.list_by_node_id(node._context, node.id)
    port.internal_info = {"provisioning_vif_port_id": "management-vif"}
    port.save()
    node.boot_interface = request.param
    node.save()
    method = Method(request.param, bmc, dhcp, configure)
    method.serve_from(tmp_path / "www", "http://conductor.test")
    return method


def acquire(node):
    return task_manager.acquire(context.get_admin_context(), node.uuid)


@every_method
def test_from_the_first_boot_to_the_disk(method, conductor, bmc, service, caplog):
    caplog.set_level(logging.DEBUG)
    conductor.deploy()
    assert bmc.override == (method.target, "Continuous"), conductor.node.last_error
    assert service.key.encode() in method.fetch()
    secret = method.url.rpartition("-")[2]
    assert secret not in str(conductor.node.as_dict()) + caplog.text

    service.boot_os()
    conductor.poll()
    service.complete()
    conductor.poll()
    assert bmc.override == ("Hdd", "Continuous")
    assert not bmc.cd.inserted
    assert not method.files


@every_method
def test_another_conductor_takes_over_without_a_reboot(method, copying, bmc, service, tmp_path):
    method.serve_from(tmp_path / "other", "http://other.test")
    resets = bmc.system.reset_system.call_count
    with acquire(copying.node) as task:
        task.driver.boot.take_over_hypervisor(task)

    assert method.url.startswith("http://other.test/")
    assert service.key.encode() in method.fetch()
    assert bmc.override == (method.target, "Continuous")
    assert bmc.system.reset_system.call_count == resets


@every_method
def test_a_take_over_on_a_shared_web_server_changes_nothing(method, copying, bmc):
    before = [(path, path.stat().st_ino) for path in method.files]
    bmc.cd.reset_mock()
    bmc.system.set_system_boot_options.reset_mock()
    with acquire(copying.node) as task:
        task.driver.boot.take_over_hypervisor(task)

    assert [(path, path.stat().st_ino) for path in method.files] == before
    bmc.cd.eject_media.assert_not_called()
    bmc.system.set_system_boot_options.assert_not_called()


@every_method
def test_lost_media_come_back_at_the_same_url(method, copying, service):
    shutil.rmtree(method.root / "lostwax")
    copying.poll()
    assert service.key.encode() in method.fetch()


def test_the_bmc_is_told_of_restored_media_that_had_a_random_url(copying, bmc, published):
    (media,) = published()
    bmc.cd.image = bmc.cd.image.replace(media.stem[-32:], "0" * 32)
    media.unlink()
    copying.poll()
    assert bmc.cd.image.endswith(media.name)
    assert published() == [media]


@every_method
def test_a_resident_hypervisor_comes_back_after_the_agent(method, copying, bmc, service):
    with acquire(copying.node) as task:
        record.set_phase(task.node, Phase.RESIDENT)
        task.driver.boot.clean_up_instance(task)
        task.driver.management.set_boot_device(task, "bios")
        task.node.driver_info = {**task.node.driver_info, "lostwax_address": "192.0.2.77/24"}
        task.driver.boot.prepare_instance(task)
    assert b"192.0.2.77/24" in method.fetch()
    assert bmc.override == (method.target, "Continuous")
    assert service.key.encode() in method.fetch()


@every_method
def test_check_mode_leaves_nothing_behind(method, task, bmc):
    task.driver.boot.prepare_check(task, Credentials("d", "k"))
    assert b"mode=check" in method.fetch().replace(b" = ", b"=")
    assert bmc.override == (method.target, "Continuous")

    task.driver.boot.clean_up_check(task)
    assert bmc.override[1] == "Disabled"
    assert not bmc.cd.inserted
    assert not method.files


@every_method
def test_without_a_hypervisor_it_is_its_stock_twin(method, task):
    task.node.instance_info = {"deploy_interface": "direct"}
    interface = task.driver.boot
    assert interface.capabilities == method.twin.capabilities
    assert interface.get_properties().keys() > method.twin.get_properties(interface).keys()
    calls = ("validate", "validate_rescue", "validate_inspection", "prepare_ramdisk")
    for name in (*calls, "clean_up_ramdisk", "prepare_instance", "clean_up_instance"):
        arguments = (task, {"a": 1}) if name == "prepare_ramdisk" else (task,)
        with mock.patch.object(method.twin, name, autospec=True) as stock:
            getattr(interface, name)(*arguments)
        stock.assert_called_once_with(interface, *arguments)


@only_ipxe
def test_ipxe_is_told_its_script_on_the_management_port_alone(method, conductor, service):
    node = conductor.node
    tenant = {"tenant_vif_port_id": "tenant-vif"}
    objects.Port(
        node._context,
        node_id=node.id,
        address="52:54:00:00:00:02",
        pxe_enabled=False,
        internal_info=tenant,
    ).create()
    conductor.deploy()

    vifs = method.dhcp.update_dhcp_opts.call_args.args[2]
    assert list(vifs["ports"].values()) == ["management-vif"]
    assert [name for name, value in method.dhcp_options.items() if "lostwax" in value] == [
        "tag:ipxe,67"
    ]
    with_key = [p for p in method.root.rglob("*.*") if service.key.encode() in p.read_bytes()]
    assert [path.name for path in with_key] == [method.url.rpartition("/")[2]]

    hypervisor = method.url.replace(".ipxe", ".efi")
    assert method.fetch(hypervisor) == b"MZ the hypervisor"
    assert method.fetch().decode().splitlines() == [
        "#!ipxe",
        f"chain --name lostwax.efi {hypervisor.rpartition('/')[2]} version=1 "
        f"deployment={max(service.deployments)} key={service.key} service=192.0.2.1:7470 "
        "mac=52:54:00:00:00:01 address=dhcp ||",
        "exit 1",
    ]


@only_ipxe
def test_ipxe_never_falls_back_on_a_tenants_port(method, task, configure):
    configure("dhcp", dhcp_provider="neutron")
    task.ports[0].internal_info = {"tenant_vif_port_id": "tenant-vif"}
    with pytest.raises(MediaFailed, match="no port on Neutron's provisioning network"):
        task.driver.boot.prepare_hypervisor(task, Credentials("d", "k"))
    method.dhcp.update_dhcp_opts.assert_not_called()


@only_ipxe
def test_ipxe_needs_a_dhcp_provider_and_the_management_nic(method, task, configure):
    assert boot.obstacle(task) is None
    task.node.driver_info["lostwax_management_mac"] = "52:54:00:00:00:09"
    assert "a port 52:54:00:00:00:09 with pxe_enabled" in str(boot.obstacle(task))
    configure("dhcp", dhcp_provider="neutron")
    assert "network interface noop" in str(boot.obstacle(task))
    configure("dhcp", dhcp_provider="none")
    assert "static DHCP" in str(boot.obstacle(task))


@only_ipxe
def test_ipxes_boot_retry_does_not_reboot_a_hypervisor(method, booting, bmc, configure):
    configure("pxe", boot_retry_timeout=60)
    with acquire(booting.node) as task:
        task.node.del_driver_internal_info("last_power_state_change")
        task.driver.boot._check_boot_status(task)
    assert booting.node.provision_state == states.DEPLOYWAIT
    assert bmc.system.reset_system.call_count == 1
    assert bmc.override == ("Pxe", "Continuous")
