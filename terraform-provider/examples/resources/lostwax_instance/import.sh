# By the instance's UUID, or by its node's name or UUID.
terraform import lostwax_instance.web rack1-07
