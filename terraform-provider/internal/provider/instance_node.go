package provider

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/hashicorp/terraform-plugin-log/tflog"
	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"terraform-provider-lostwax/internal/ironic"
)

// `node` is held against the node where Terraform has placed the instance, and not against the one
// that has it now. So an edit of the argument moves the instance, and an operator's migration stands.
const (
	placedNode  = "placed_node"
	currentNode = "current_node"
)

// stored returns an attribute as the state has it, also where the plan has made it unknown.
func stored(d values, key string) string {
	old, _ := d.GetChange(key)
	return old.(string)
}

// names tells whether that is the UUID or the name of the node in placedNode or currentNode.
func names(d values, name, attribute string) bool {
	return name != "" && (name == stored(d, attribute+"_name") || strings.EqualFold(name, stored(d, attribute)))
}

func isPlacedNode(key, _, wanted string, d *schema.ResourceData) bool {
	return d.Id() != "" && (configured(d, key).IsNull() || names(d, wanted, placedNode))
}

func isResident(d values) bool {
	return stored(d, "current_policy") == ironic.Resident && stored(d, "policy") != ironic.Vanish
}

func hasBeenMoved(d values) bool {
	return stored(d, placedNode) != stored(d, currentNode)
}

// planPlacement plans an edit of `node`: a migration, a replacement, or only a note in the state.
func planPlacement(d *schema.ResourceDiff) error {
	err := setUnknown(d, placedNode, placedNode+"_name")
	if names(d, configuredText(d, "node"), currentNode) {
		return err
	}
	err = errors.Join(err, setUnknown(d, currentNode, currentNode+"_name"))
	switch {
	case !isResident(d) && d.HasChange("node"):
		return errors.Join(err, d.ForceNew("node"))
	case !isResident(d):
		// The SDK sees no change from no node to one that only the apply will know.
		return errors.Join(err, d.ForceNew(currentNode))
	case !instanceOf(d).CanMigrate():
		return errors.New("this instance is known only by its node, and so cannot migrate. Run `baremetal node set " +
			"--instance-uuid NEW_UUID` on that node and import it again, or lose its disk with `-replace`")
	}
	return err
}

// placeInstance brings the instance to the node that `node` names.
func placeInstance(ctx context.Context, d *schema.ResourceData, client *ironic.Client) error {
	to := ironic.Placement{Node: text(d, "node"), Traits: slices.Sorted(slices.Values(texts(d.Get("traits"))))}
	node, err := client.Migrate(ctx, instanceOf(d), to, logProgress(ctx))
	if err != nil {
		return err
	}
	return setAll(d, object{currentNode: node.UUID, placedNode: node.UUID})
}

// placementValues are the attributes that stay as they are when an operator moves the instance.
func placementValues(d values, node ironic.Node) object {
	placed := cmp.Or(text(d, placedNode), text(d, currentNode), node.UUID)
	if placed != node.UUID {
		return object{placedNode: placed, placedNode + "_name": cmp.Or(text(d, placedNode+"_name"), text(d, currentNode+"_name"))}
	}
	return object{placedNode: placed, placedNode + "_name": node.Name, "resource_class": node.ResourceClass}
}

// arrivalValues keeps from the state what only looks changed on the node that a resident instance has come to.
func arrivalValues(d values, node ironic.Node) object {
	kept := object{}
	if !isResident(d) || node.Transfer().Instance != d.Id() {
		return kept
	}
	// The driver writes out a policy that the instance had from its last node.
	if text(d, "policy") == "" && node.Setting("policy") == ironic.Resident {
		kept["policy"] = ""
	}
	// It takes a while to show a status. Without `current_policy`, the next move would be a replacement.
	if node.Status().State == "" {
		for _, key := range []string{"current_policy", "progress", "copy_state", "hypervisor_state"} {
			kept[key], _ = d.GetChange(key)
		}
	}
	return kept
}

func logProgress(ctx context.Context) func(ironic.Transfer) {
	var last ironic.Transfer
	return func(transfer ironic.Transfer) {
		if transfer != last {
			tflog.Info(ctx, "The instance is migrating", object{"state": transfer.State, "percent": transfer.Percent})
		}
		last = transfer
	}
}
