"""``openstack lostwax cluster``. Terraform keeps the same records: see docs/clusters.md."""
