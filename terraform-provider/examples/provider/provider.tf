terraform {
  required_providers {
    lostwax = {
      source = "lostwax.internal/lostwax/lostwax"
    }
  }
}

# With no arguments, it logs in as the `openstack` command does: by OS_CLOUD or the OS_* variables.
provider "lostwax" {}
