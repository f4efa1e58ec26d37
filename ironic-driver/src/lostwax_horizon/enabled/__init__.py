"""The file that an operator copies into ``openstack_dashboard/local/enabled``."""
