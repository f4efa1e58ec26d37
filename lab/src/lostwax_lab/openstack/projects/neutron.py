"""Neutron's API, which drives the rack's switch. It has no agents, and so no DHCP or routers."""

from lostwax_lab import network, switch
from lostwax_lab.openstack import venv
from lostwax_lab.openstack.projects.base import Project, create
from lostwax_lab.rack.ironic import Settings
from lostwax_lab.rack.site import Site

PROVISIONING = "provisioning"
TENANT = "tenant"

_PURPOSES = ("provisioning", "cleaning", "inspection", "rescuing", "servicing")


class Neutron(Project):
    name = "neutron"
    application = "neutron.wsgi.api"
    databases = ("neutron",)

    def ironic_settings(self) -> Settings:
        return {
            "DEFAULT": {
                "enabled_network_interfaces": "noop,flat,neutron,lostwax-flat,lostwax-neutron"
            },
            "neutron": {
                **self.cloud.credentials("service"),
                **{f"{purpose}_network": PROVISIONING for purpose in _PURPOSES},
            },
        }

    def settings(self) -> Settings:
        has_nova = "nova" in self.cloud.services
        return {
            "DEFAULT": {
                "core_plugin": "ml2",
                "api_paste_config": venv.root() / "etc/neutron/api-paste.ini",
                "rpc_workers": 0,
                "dhcp_agent_notification": False,
                "notify_nova_on_port_status_changes": has_nova,
                "notify_nova_on_port_data_changes": has_nova,
            },
            "nova": self.cloud.credentials("service"),
            **switch.NEUTRON_SETTINGS,
        }

    def configure(self) -> None:
        super().configure()
        switch.install(self.folder / "drivers")

    def migrations(self) -> list[list[str]]:
        return [self.manage("neutron-db-manage", "upgrade", "heads")]

    def environment(self) -> dict[str, str]:
        return super().environment() | {
            "OS_NEUTRON_CONFIG_FILES": self.config_file.name,
            "PYTHONPATH": str(self.folder / "drivers"),
        }

    def furnish(self, lab: Site) -> None:
        self._add_network(PROVISIONING, network.MANAGEMENT, shared=False)
        self._add_network(TENANT, network.TENANT, shared=True)

    def _add_network(self, name: str, on: network.Switch, shared: bool) -> None:
        neutron = self.cloud.client("network")
        flat = {"provider:network_type": "flat", "provider:physical_network": on.name}
        first, last = map(str, on.leased_range)
        create(
            neutron,
            "/v2.0/subnets",
            "subnet",
            name=name,
            network_id=create(
                neutron, "/v2.0/networks", "network", name=name, shared=shared, **flat
            ),
            ip_version=4,
            cidr=str(on.subnet),
            allocation_pools=[{"start": first, "end": last}],
            gateway_ip=None,
            enable_dhcp=False,
        )
