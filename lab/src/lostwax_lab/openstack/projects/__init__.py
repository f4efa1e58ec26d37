"""OpenStack's projects, each with its settings, its processes and what the lab puts into it."""

from lostwax_lab.openstack.projects.base import Project
from lostwax_lab.openstack.projects.glance import Glance
from lostwax_lab.openstack.projects.horizon import Horizon
from lostwax_lab.openstack.projects.keystone import Keystone
from lostwax_lab.openstack.projects.neutron import Neutron
from lostwax_lab.openstack.projects.nova import Nova, Placement

PROJECTS = (Keystone, Glance, Placement, Neutron, Nova, Horizon)

__all__ = ["PROJECTS", "Project"]
