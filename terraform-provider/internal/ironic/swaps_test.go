package ironic

import (
	"slices"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/baremetal/v1/nodes"
)

var (
	migrated = Node{Node: nodes.Node{Properties: map[string]any{TransferKey: map[string]any{"id": "t"}}}}
	enrolled = []Port{{MAC: "m", Management: true}, {MAC: "a1", PortID: "1"}, {MAC: "a2", PortID: "2"}}
	swapped  = []Port{{MAC: "m", Management: true}, {MAC: "b2", PortID: "1"}, {MAC: "b1", PortID: "2"}}
)

func TestSwappedAddressesAreNoDrift(t *testing.T) {
	if shown := WithoutSwaps(migrated, enrolled, swapped); !slices.Equal(shown, enrolled) {
		t.Error(shown)
	}
}

func TestOtherChangesOfPortsAreDrift(t *testing.T) {
	for name, each := range map[string]struct {
		node  Node
		found []Port
	}{
		"no migration":   {Node{}, swapped},
		"management NIC": {migrated, []Port{{MAC: "x", Management: true}, enrolled[1], enrolled[2]}},
		"another cable":  {migrated, []Port{enrolled[0], enrolled[1], {MAC: "x", PortID: "3"}}},
		"one more NIC":   {migrated, append(slices.Clone(enrolled), Port{MAC: "x", PortID: "2"})},
	} {
		if shown := WithoutSwaps(each.node, enrolled, each.found); !slices.Equal(shown, each.found) {
			t.Error(name, shown)
		}
	}
}

func TestARecabledPortKeepsItsSwappedAddress(t *testing.T) {
	wanted := []Port{enrolled[0], {MAC: "a1", PortID: "9"}, {MAC: "new", PortID: "2"}}
	sent := withSwaps(wanted, swaps(migrated, enrolled, swapped))
	if !slices.Equal(sent, []Port{enrolled[0], {MAC: "b2", PortID: "9"}, wanted[2]}) {
		t.Error(sent)
	}
}
