"""The ``openstack lostwax`` commands. They need Ironic's API, and none of its code."""
