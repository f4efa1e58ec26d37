"""What goes onto the hosts of Nova's compute service. It imports nothing of Ironic."""
