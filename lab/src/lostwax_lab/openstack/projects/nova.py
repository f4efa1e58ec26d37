"""Nova and Placement."""

import re
from importlib.resources import files

from lostwax_lab import network
from lostwax_lab.openstack import rabbitmq, venv
from lostwax_lab.openstack.cloud import Cloud
from lostwax_lab.openstack.projects.base import Project, create
from lostwax_lab.rack import mariadb
from lostwax_lab.rack.ironic import Settings
from lostwax_lab.rack.site import Site

FLAVOR = "metal"
KEY_PAIR = "lab"
RESOURCE_CLASS = "baremetal"

_DRIVER = "ironic_lostwax"
_DAEMONS = {
    "nova-conductor": "nova.conf",
    "nova-scheduler": "nova.conf",
    "nova-compute": "nova-compute.conf",
}
_LAUNCHERS = {"nova-conductor": ["python", "-m", "lostwax_nova.conductor"]}
_NEWS_SECONDS = 10
"""How soon Nova learns of a new or freed node."""


def custom(resource_class: str) -> str:
    """Placement's name for a resource class of Ironic's."""
    return "CUSTOM_" + re.sub(r"[^A-Z0-9]+", "_", resource_class.upper())


def add_flavor(cloud: Cloud, name: str, resource_class: str, *traits: str) -> str:
    """Make a flavor for the nodes of that class which have these traits, and return its id."""
    nova = cloud.client("compute")
    flavor = create(nova, "/flavors", "flavor", name=name, vcpus=2, ram=1024, disk=4)
    specs = {
        # An instance takes one whole node, whatever the flavor says of its size.
        f"resources:{custom(resource_class)}": "1",
        **{f"resources:{counted}": "0" for counted in ("VCPU", "MEMORY_MB", "DISK_GB")},
        **{f"trait:{trait}": "required" for trait in traits},
    }
    nova.request("POST", f"/flavors/{flavor}/os-extra_specs", {"extra_specs": specs})
    return flavor


class Placement(Project):
    name = "placement"
    application = "placement.wsgi.api"
    databases = ("placement",)

    def settings(self) -> Settings:
        return {"placement_database": {"connection": mariadb.url(self.name)}}

    def migrations(self) -> list[list[str]]:
        return [self.manage("placement-manage", "db", "sync")]


class Nova(Project):
    name = "nova"
    application = "nova.wsgi.osapi_compute"
    databases = ("nova", "nova_api", "nova_cell0")

    def install(self) -> None:
        rabbitmq.install()
        venv.ensure_plug_ins()
        source = files("lostwax_nova") / f"{_DRIVER}.py"
        (venv.site_packages() / "nova/virt" / source.name).write_text(source.read_text())

    def ironic_settings(self) -> Settings:
        return {
            "DEFAULT": {"default_resource_class": RESOURCE_CLASS},
            "nova": self.cloud.credentials("service"),
        }

    def settings(self) -> Settings:
        service = self.cloud.credentials("service")
        return {
            "DEFAULT": {
                "my_ip": network.LOOPBACK,
                "transport_url": rabbitmq.URL,
                "compute_driver": f"{_DRIVER}.IronicDriver",
                "force_config_drive": True,
                "mkisofs_cmd": "mkisofs",
                "flat_injected": True,
                "periodic_fuzzy_delay": 0,
                "update_resources_interval": _NEWS_SECONDS,
                # On a crowded host, none of these delays means that a service is gone.
                "report_interval": 60,
                "service_down_time": 600,
                "rpc_response_timeout": 300,
            },
            "api_database": {"connection": mariadb.url("nova_api")},
            "conductor": {"workers": 1},
            "filter_scheduler": {"track_instance_changes": False},
            "ironic": service | {"api_max_retries": 300},
            "neutron": service,
            "placement": service,
            "scheduler": {"workers": 1, "discover_hosts_in_cells_interval": _NEWS_SECONDS},
            "service_user": service | {"send_service_user_token": True},
            "vnc": {"enabled": False},
        }

    def configure(self) -> None:
        super().configure()
        (self.folder / "api-paste.ini").symlink_to(venv.root() / "etc/nova/api-paste.ini")
        # It reaches the databases through the conductor, and complains if it is told of them.
        no_databases = {section: {"connection": None} for section in ("api_database", "database")}
        self.write_settings(self.folder / "nova-compute.conf", no_databases)

    def migrations(self) -> list[list[str]]:
        steps = (
            ("api_db", "sync"),
            ("cell_v2", "map_cell0"),
            ("cell_v2", "create_cell", "--name=cell1"),
            ("db", "sync"),
        )
        return [self.manage("nova-manage", *step) for step in steps]

    def furnish(self, lab: Site) -> None:
        # Not before now: they give up at their start unless Placement lets them in.
        for daemon, config_file in _DAEMONS.items():
            program, *arguments = _LAUNCHERS.get(daemon, [daemon])
            arguments += ["--config-file", str(self.folder / config_file)]
            lab.add_service(daemon, [venv.program(program), *arguments], self.environment())
        add_flavor(self.cloud, FLAVOR, RESOURCE_CLASS)
        public_key = lab.state.ssh_key.with_suffix(".pub").read_text()
        for user in ("admin", "demo"):
            key_pair = {"keypair": {"name": KEY_PAIR, "public_key": public_key}}
            self.cloud.client("compute", user).request("POST", "/os-keypairs", key_pair)
