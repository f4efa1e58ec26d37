"""``openstack lostwax image``, which asks the image service itself, and not Ironic."""
