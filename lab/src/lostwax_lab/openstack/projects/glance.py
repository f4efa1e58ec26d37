"""Glance, with the demo's image."""

import uuid
from pathlib import Path

from lostwax_lab import guests
from lostwax_lab.openstack import venv
from lostwax_lab.openstack.cloud import Cloud
from lostwax_lab.openstack.projects.base import Project
from lostwax_lab.rack.ironic import Settings
from lostwax_lab.rack.site import Site

IMAGE = "debian"
GUEST = "debian-bonding"
"""What that image holds."""

# Horizon's launch dialog asks for the metadata definitions of these, and fails if there are none.
_DEFINITIONS = {
    "metadata": (
        "OS::Cinder::Volumes",
        "OS::Glance::Image",
        "OS::Nova::Flavor",
        "OS::Nova::Server",
    ),
    "scheduler_hints": ("OS::Nova::Server",),
}


def upload(cloud: Cloud, name: str, path: Path, user: str = "admin", **fields: str) -> str:
    """Add a raw or qcow2 image, and return its id.

    That follows from the name, so an image service that has the image from an earlier run of the
    lab does not import it again.
    """
    image = str(uuid.uuid5(uuid.NAMESPACE_URL, f"lostwax-lab:{name}"))
    formats = {"container_format": "bare", "disk_format": path.suffix.removeprefix(".")}
    glance = cloud.client("image", user)
    glance.request("POST", "/v2/images", {"id": image, "name": name, **formats, **fields})
    glance.upload(f"/v2/images/{image}/file", path)
    return image


def find(cloud: Cloud, name: str) -> str | None:
    """The id of the image with that name."""
    images = cloud.client("image").get(f"/v2/images?name={name}")["images"]
    return next((image["id"] for image in images), None)


class Glance(Project):
    name = "glance"
    application = "glance.wsgi.api"
    databases = ("glance",)

    @property
    def config_file(self) -> Path:
        return self.folder / "glance-api.conf"

    def install(self) -> None:
        guests.ensure(GUEST)

    def ironic_settings(self) -> Settings:
        return {"glance": self.cloud.credentials("service")}

    def settings(self) -> Settings:
        stores = ("files", "os_glance_staging_store", "os_glance_tasks_store")
        return {
            "DEFAULT": {"enabled_backends": "files:file"},
            "glance_store": {"default_backend": "files"},
            "paste_deploy": {
                "flavor": "keystone",
                "config_file": venv.root() / "etc/glance/glance-api-paste.ini",
            },
            **{store: {"filesystem_store_datadir": self.folder / store} for store in stores},
        }

    def migrations(self) -> list[list[str]]:
        return [self.manage("glance-manage", "db", "sync")]

    def furnish(self, lab: Site) -> None:
        self._define_metadata()
        path = guests.ensure(GUEST)
        upload(self.cloud, IMAGE, path, visibility="public", os_admin_user="debian")

    def _define_metadata(self) -> None:
        for target, types in _DEFINITIONS.items():
            uses = [{"name": name, "properties_target": target} for name in types]
            fields = {
                "namespace": target,
                "visibility": "public",
                "resource_type_associations": uses,
            }
            self.cloud.client("image").request("POST", "/v2/metadefs/namespaces", fields)
