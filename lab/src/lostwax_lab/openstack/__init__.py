"""Real Keystone, Glance, Placement, Neutron, Nova and Horizon around the rack's Ironic."""

from lostwax_lab.openstack.cloud import ALL, Cloud

__all__ = ["ALL", "Cloud"]
