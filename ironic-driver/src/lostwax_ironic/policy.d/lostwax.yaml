# Overrides of Ironic's policy, for the folder policy.d/ beside ironic.conf on every API host.
# Each rule takes a right from owners or lessees, for nodes of any driver. None grants one.

"lostwax:operator": >-
  (role:member and system_scope:all) or (role:service and system_scope:all) or rule:service_role

# The URL of the boot media leads to a deployment's key.
"baremetal:node:vmedia:get": "rule:lostwax:operator"

# A half-filled disk, and one under a resident hypervisor, must boot through that hypervisor.
"baremetal:node:vmedia:attach": "rule:lostwax:operator"
"baremetal:node:vmedia:detach": "rule:lostwax:operator"
"baremetal:node:set_boot_device": "rule:lostwax:operator"
"baremetal:node:set_boot_mode": "rule:lostwax:operator"
"baremetal:node:set_secure_boot": "rule:lostwax:operator"

# No hypervisor is sent away while its node is in maintenance or held in a service step. Service
# steps also attach media and replace firmware, and a tenant's own runbook could list any of them.
"baremetal:node:set_maintenance": "rule:lostwax:operator"
# Its end also lets a node back that was found without its fence.
"baremetal:node:clear_maintenance": "rule:lostwax:operator"
# A PATCH of `maintenance` asks only this rule, as do the other fields that have none of their own.
"baremetal:node:update": "rule:lostwax:operator"
"baremetal:node:set_provision_state:service_steps": "rule:lostwax:operator"
"baremetal:runbook:create": "rule:lostwax:operator"
"baremetal:runbook:update": "rule:lostwax:operator"

# The rest concerns owners alone. Delete it if they run their own hardware and you trust them to.

# It names the BMC and the management NIC, and holds the settings that are fixed for the node.
"baremetal:node:update:driver_info": "rule:lostwax:operator"
# They hold lostwax_status.
"baremetal:node:update:properties": "rule:lostwax:operator"
# An owner could name any project, and deploy its private images by lostwax://NAME.
"baremetal:node:update:lessee": "rule:lostwax:operator"
# Another driver or interface would not end the deployment.
"baremetal:node:update:driver_interfaces": "rule:lostwax:operator"
# Ports say which one is the management port, and where it is cabled.
"baremetal:port:update": "rule:lostwax:operator"
"baremetal:port:create": "(role:admin or role:service) and system_scope:all"
"baremetal:port:delete": "(role:admin or role:service) and system_scope:all"
# Like ports, they give a fenced instance its addresses.
"baremetal:portgroup:update": "rule:lostwax:operator"
"baremetal:portgroup:create": "(role:admin or role:service) and system_scope:all"
"baremetal:portgroup:delete": "(role:admin or role:service) and system_scope:all"
