data "lostwax_node" "host" {
  name = lostwax_instance.web.current_node
}

output "tenant_macs" {
  value = data.lostwax_node.host.tenant_macs
}
