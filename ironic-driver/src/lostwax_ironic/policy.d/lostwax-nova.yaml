# Further overrides, for a cloud whose tenants launch only through Nova. They need lostwax.yaml.
# Nova makes the tenant the node's lessee, whose managers could otherwise go behind its back.

"lostwax:deployer": "rule:lostwax:operator or (role:service and project_id:%(node.owner)s)"

# The flavor's settings arrive here. So can replacements of the node's interfaces.
"baremetal:node:update_instance_info": "rule:lostwax:deployer"

# A rebuild may bring deploy steps of its own, and with them hold the node short of `active`.
"baremetal:node:set_provision_state": "rule:lostwax:deployer"
