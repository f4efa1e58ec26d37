"""What surrounds the nodes: namespaces, networks and services."""
