variable "ssh_key_file" {
  type = string
}

variable "address" {
  type = string
}

# With policy = "resident" and wait_for = "copied", an edit of node migrates it while it runs.
resource "lostwax_instance" "web" {
  name     = "web"
  node     = lostwax_node.server.id
  image    = lostwax_image.base.image_source
  ssh_keys = [file(var.ssh_key_file)]
  wait_for = "bare_metal"

  moderation = { busy_share_percent = 25 }

  user_data = <<-EOT
    #cloud-config
    timezone: UTC
  EOT

  network_data = jsonencode({
    links = [{ id = "tenant", type = "phy", ethernet_mac_address = var.server.tenant_mac }]
    networks = [{
      id = "main", link = "tenant", type = "ipv4", ip_address = var.address, netmask = "255.255.255.0", routes = []
    }]
    services = []
  })

  timeouts {
    create = "30m"
  }
}

output "addresses" {
  value = lostwax_instance.web.addresses
}
