"""What can go wrong around a node: its disk, its power, its link and its hypervisor."""
