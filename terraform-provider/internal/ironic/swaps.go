package ironic

import "slices"

// An instance takes its MAC addresses along, and the node that it leaves gets the destination's.
// The NICs stay where they are, so a configuration goes on knowing each by its first address.

// swaps maps the known ports' addresses that a migration has replaced to those in their place.
func swaps(node Node, known, found []Port) map[string]string {
	swapped := map[string]string{}
	if node.Transfer().ID == "" {
		return swapped
	}
	strangers := slices.DeleteFunc(slices.Clone(found), func(port Port) bool { return hasMAC(known, port.MAC) })
	for _, port := range known {
		at := slices.IndexFunc(strangers, func(stranger Port) bool {
			stranger.MAC = port.MAC
			return stranger == port
		})
		if at >= 0 && !port.Management && !hasMAC(found, port.MAC) {
			swapped[port.MAC] = strangers[at].MAC
			strangers = slices.Delete(strangers, at, at+1)
		}
	}
	return swapped
}

func hasMAC(ports []Port, mac string) bool {
	return slices.ContainsFunc(ports, func(port Port) bool { return port.MAC == mac })
}

// withSwaps replaces addresses, unless that would list one twice.
func withSwaps(ports []Port, swapped map[string]string) []Port {
	changed := slices.Clone(ports)
	for at, port := range ports {
		if other, isSwapped := swapped[port.MAC]; isSwapped && !hasMAC(ports, other) {
			changed[at].MAC = other
		}
	}
	return changed
}

// WithoutSwaps returns the ports that were found with the addresses by which they are known.
func WithoutSwaps(node Node, known, found []Port) []Port {
	back := map[string]string{}
	for first, now := range swaps(node, known, found) {
		back[now] = first
	}
	return withSwaps(found, back)
}
