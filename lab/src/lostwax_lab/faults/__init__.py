"""What can go wrong around a node: its power, its link and its hypervisor."""
