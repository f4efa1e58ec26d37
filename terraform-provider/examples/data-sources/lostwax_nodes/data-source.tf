data "lostwax_nodes" "rack" {
  resource_class = "compute"
  traits         = ["CUSTOM_RACK_1"]
}

output "rack" {
  value = { for node in data.lostwax_nodes.rack.nodes : node.name => node.provision_state }
}
