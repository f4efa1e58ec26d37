package provider

import (
	"fmt"
	"maps"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/baremetal/v1/nodes"
	"github.com/hashicorp/go-cty/cty"
	"github.com/hashicorp/terraform-plugin-sdk/v2/terraform"

	"terraform-provider-lostwax/internal/ironic"
)

type attributes = map[string]string

// onA is the state of a resident instance on the node A, whose UUID is a.
func onA(changes attributes) *terraform.InstanceState {
	state := attributes{
		"id": "i", "name": "web", "image": "debian", "node": "A", "resource_class": "metal", "power_state": "on",
		"current_node": "a", "current_node_name": "A", "placed_node": "a", "placed_node_name": "A",
		"provision_state": "active", "current_policy": ironic.Resident, "copy_state": "resident", "addresses.#": "0",
	}
	maps.Copy(state, changes)
	return &terraform.InstanceState{ID: state["id"], Attributes: state}
}

// plan returns what becomes of an instance with these arguments.
func plan(t *testing.T, state *terraform.InstanceState, arguments map[string]cty.Value) string {
	resource := instanceResource()
	given := map[string]cty.Value{"name": cty.StringVal("web"), "image": cty.StringVal("debian")}
	maps.Copy(given, arguments)
	config, err := resource.CoreConfigSchema().CoerceValue(cty.ObjectVal(given))
	if err != nil {
		t.Fatal(err)
	}
	state.RawConfig = config
	diff, err := resource.SimpleDiff(t.Context(), state, terraform.NewResourceConfigShimmed(config, resource.CoreConfigSchema()), nil)
	switch {
	case err != nil:
		return "refusal"
	case diff.RequiresNew():
		return "replacement"
	case diff.Attributes[currentNode] != nil:
		return "migration"
	case diff.Attributes[placedNode] != nil:
		return "note"
	case diff.Empty():
		return "nothing"
	}
	return fmt.Sprint(diff)
}

func TestWhatAnEditOfTheNodePlans(t *testing.T) {
	var (
		a, b, unknown = cty.StringVal("A"), cty.StringVal("B"), cty.UnknownVal(cty.String)
		vanished      = attributes{"current_policy": ironic.Vanish}
		movedToB      = attributes{"current_node": "b", "current_node_name": "B"}
		importedMoved = attributes{"node": "", "current_node": "b", "current_node_name": "B"}
	)
	for name, each := range map[string]struct {
		state  attributes
		node   cty.Value
		wanted string
	}{
		"resident":                    {nil, b, "migration"},
		"to a node yet to be made":    {nil, unknown, "migration"},
		"by its UUID":                 {nil, cty.StringVal("a"), "nothing"},
		"vanished":                    {vanished, b, "replacement"},
		"about to vanish":             {attributes{"policy": ironic.Vanish}, b, "replacement"},
		"vanished, from a class":      {attributes{"current_policy": ironic.Vanish, "node": ""}, unknown, "replacement"},
		"with no id of its own":       {attributes{"id": "node:a"}, b, "refusal"},
		"moved by an operator":        {movedToB, a, "nothing"},
		"imported, and then moved":    {importedMoved, a, "nothing"},
		"to where it has been moved":  {movedToB, b, "note"},
		"on from where it was put to": {movedToB, cty.StringVal("C"), "migration"},
	} {
		if got := plan(t, onA(each.state), map[string]cty.Value{"node": each.node}); got != each.wanted {
			t.Errorf("%s: wanted %s, and got %s", name, each.wanted, got)
		}
	}
}

func TestTheMACsOfAnInstanceThatCanMoveDoNotReplaceIt(t *testing.T) {
	data := func(mac string, mtu int) string {
		return fmt.Sprintf(`{"links":[{"id":"t","type":"phy","ethernet_mac_address":%q,"mtu":%d}],"networks":[],"services":[]}`, mac, mtu)
	}
	for _, each := range []struct{ policy, data, wanted string }{
		{ironic.Resident, data("52:54:00:00:00:02", 1500), "nothing"},
		{ironic.Resident, data("52:54:00:00:00:02", 9000), "replacement"},
		{ironic.Vanish, data("52:54:00:00:00:02", 1500), "replacement"},
	} {
		state := onA(attributes{"current_policy": each.policy, "network_data": data("52:54:00:00:00:01", 1500)})
		arguments := map[string]cty.Value{"node": cty.StringVal("A"), "network_data": cty.StringVal(each.data)}
		if got := plan(t, state, arguments); got != each.wanted {
			t.Errorf("%v: got %s", each, got)
		}
	}
}

func TestAnOperatorsMigrationChangesOnlyTheCurrentNode(t *testing.T) {
	arrived := ironic.Node{Node: nodes.Node{
		UUID: "b", Name: "B", ResourceClass: "other", ProvisionState: "active", PowerState: "power on",
		InstanceInfo: object{"display_name": "web", "image_source": "lostwax://debian", "lostwax_policy": ironic.Resident},
		Properties:   object{ironic.TransferKey: object{"id": "t", "instance_uuid": "i", "state": "done"}},
	}}
	// The second is a state from before there was a placed_node.
	for _, changes := range []attributes{nil, {"placed_node": "", "placed_node_name": ""}} {
		d := instanceResource().Data(onA(changes))
		if err := setAll(d, instanceValues(d, arrived)); err != nil {
			t.Fatal(err)
		}
		for key, wanted := range onA(attributes{"current_node": "b", "current_node_name": "B", "policy": ""}).Attributes {
			if got := d.State().Attributes[key]; got != wanted {
				t.Errorf("%s: wanted %q, and got %q", key, wanted, got)
			}
		}
		if _, isShown := nodeValues(arrived)["properties"].(object)[ironic.TransferKey]; isShown {
			t.Error("the node's properties would drift")
		}
	}
}
