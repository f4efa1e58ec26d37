# Turns [meta_data.json, network_data.json] into calls of /etc/init.d/config-drive's functions.
# @sh quotes every value.
. as [$meta, $net]
| ($meta.hostname // $meta.name // empty | @sh "set_host_name \(.)"),
  ($meta.public_keys[]? | rtrimstr("\n") | @sh "authorize \(.)"),
  ($net.networks[]?
    | select(.type == "ipv4") as $network
    | $net.links[]
    | select(.id == $network.link)
    | ([$network.ip_address, $network.netmask // empty] | join("/")) as $address
    | @sh "add_address \(.ethernet_mac_address) \($address)")
