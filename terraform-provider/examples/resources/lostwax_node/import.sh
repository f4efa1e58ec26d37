# By name or UUID.
terraform import lostwax_node.server rack1-07
