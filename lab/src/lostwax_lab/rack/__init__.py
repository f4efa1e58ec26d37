"""What surrounds the nodes: namespaces and services."""
