variable "server" {
  type = object({
    bmc_address        = string
    bmc_system         = string
    bmc_user           = string
    management_mac     = string
    management_address = string # with its prefix length
    tenant_mac         = string
    agent_iso          = string # for cleaning
  })
}

variable "bmc_password" {
  type      = string
  ephemeral = true
}

resource "lostwax_node" "server" {
  name           = "rack1-07"
  resource_class = "compute"
  traits         = ["CUSTOM_RACK_1"]
  root_device    = { size = "< 2000" }

  driver_info = {
    lostwax_address = var.server.management_address
    deploy_iso      = var.server.agent_iso
  }

  bmc {
    address     = var.server.bmc_address
    system_id   = var.server.bmc_system
    username    = var.server.bmc_user
    password_wo = var.bmc_password
  }

  port {
    mac        = var.server.management_mac
    management = true
  }

  port {
    mac = var.server.tenant_mac
  }
}
