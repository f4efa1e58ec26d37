package ironic

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/baremetal/v1/nodes"
	"github.com/hashicorp/go-uuid"

	"terraform-provider-lostwax/internal/remote"
)

const (
	nameKey       = "display_name"
	settingPrefix = "lostwax_"
	// byNode begins the id of an instance that was deployed with no UUID of its own.
	byNode = "node:"
)

// Instance names a tenant's deployment.
type Instance struct {
	// ID is the node's instance_uuid, and that of the allocation if there is one.
	ID string
	// NodeUUID is where it was last seen, if anywhere.
	NodeUUID string
}

// isOn tells whether the node has this instance, or what a failed undeploy has left of it.
func (i Instance) isOn(node Node) bool {
	switch {
	case node.InstanceUUID != "":
		return node.InstanceUUID == i.ID
	case strings.HasPrefix(i.ID, byNode):
		return node.isDeployed()
	default:
		return node.isIn(states{nodes.Deleting, nodes.Error})
	}
}

func (i Instance) mustHold(node Node) error {
	if !i.isOn(node) {
		return errors.New("somebody has taken the node from this instance")
	}
	return nil
}

// Locate finds the node that has the instance now. If none has, the node is empty, and exists
// tells whether an allocation is left. In a migration's hand-over, it is either of the two nodes.
func (c *Client) Locate(ctx context.Context, i Instance) (node Node, exists bool, err error) {
	isByNode := strings.HasPrefix(i.ID, byNode)
	if !isByNode {
		found, err := c.Nodes(ctx, url.Values{"instance_uuid": {i.ID}})
		if err != nil {
			return Node{}, false, err
		}
		if len(found) > 0 {
			return found[0], true, nil
		}
		if node, err := c.inHandOver(ctx, i); err != nil || node.UUID != "" {
			return node, err == nil, err
		}
	}
	if i.NodeUUID != "" {
		if node, err = c.Node(ctx, i.NodeUUID); err == nil && i.isOn(node) {
			return node, true, nil
		}
	}
	if err = ignoreMissing(err); err != nil || isByNode {
		return Node{}, false, err
	}
	_, err = c.allocation(ctx, i.ID)
	return Node{}, err == nil, ignoreMissing(err)
}

// NoNode stands for the provision state of an instance that has only its allocation left.
const NoNode = "no node"

// IsBroken tells whether an instance in that provision state can only be replaced.
func IsBroken(state string) bool {
	node := Node{Node: nodes.Node{ProvisionState: state}}
	return state == "" || state == NoNode || node.isWreck() || !node.isDeployed()
}

// Adopt finds an instance by its UUID, or by its node's name or UUID, for an import.
func (c *Client) Adopt(ctx context.Context, name string) (Instance, error) {
	node, err := c.Node(ctx, strings.TrimPrefix(name, byNode))
	if _, notUUID := uuid.ParseUUID(name); remote.IsMissing(err) && notUUID == nil {
		node, _, err = c.Locate(ctx, Instance{ID: name})
	}
	switch {
	case ignoreMissing(err) != nil:
		return Instance{}, err
	case node.UUID == "":
		return Instance{}, fmt.Errorf("%s is no instance or node that you may see", name)
	case !node.isDeployed():
		return Instance{}, node.Explain(errors.New("nothing is deployed to import"))
	case node.InstanceInfo["nova_host_id"] != nil:
		return Instance{}, errors.New("that instance is Nova's: import it with the OpenStack provider")
	case node.InstanceUUID == "":
		return Instance{ID: byNode + node.UUID, NodeUUID: node.UUID}, nil
	}
	instance := Instance{ID: node.InstanceUUID, NodeUUID: node.UUID}
	made, err := c.allocation(ctx, instance.ID)
	if err == nil && made.Extra[markPulse] != nil {
		err = c.unmark(ctx, instance.ID)
	}
	return instance, ignoreMissing(err)
}

// Release undeploys the instance from any state, and frees its node. It waits for a transfer to end,
// but not for cleaning.
func (c *Client) Release(ctx context.Context, i Instance) error {
	node, exists, err := c.Settle(ctx, i, func(Transfer) {})
	if err != nil || !exists {
		return err
	}
	if node.isDeployed() && node.UUID != "" {
		wasHeld := node.InstanceUUID == i.ID
		node, err = c.follow(ctx, node.UUID, route{
			goal:    "free",
			arrived: func(node Node) bool { return !i.isOn(node) || !node.isDeployed() },
			verbs:   undeploying,
		})
		// A lessee may lose sight of the node with the instance.
		if err != nil {
			return ignoreMissing(err)
		}
		if wasHeld && i.hasLeft(node) {
			return c.Release(ctx, Instance{ID: i.ID}) // A migration came first.
		}
	}
	// Undeploying removes all of this, but the node may never have been deployed.
	if node.InstanceUUID == i.ID {
		// A node whose network does not validate has refused to attach anything, too.
		if err := c.SetVIFs(ctx, node.UUID, nil); err != nil && !remote.HasStatus(err, http.StatusBadRequest) {
			return err
		}
		changes := Changes{"instance_info": map[string]any{}}
		if node.AllocationUUID == "" {
			changes["instance_uuid"] = nil
		}
		if err := c.Change(ctx, node.UUID, changes); err != nil {
			return err
		}
	}
	if strings.HasPrefix(i.ID, byNode) {
		return nil
	}
	return ignoreMissing(c.send(ctx, http.MethodDelete, nil, nil, "allocations", i.ID))
}

// AwaitCleaning waits until the node of a released instance can take another.
func (c *Client) AwaitCleaning(ctx context.Context, i Instance) error {
	if i.NodeUUID == "" {
		return nil
	}
	_, err := c.follow(ctx, i.NodeUUID, route{
		goal:    "available",
		arrived: func(node Node) bool { return !node.isIn(cleaning) && node.State() != nodes.CleanFail },
	})
	return ignoreMissing(err)
}

// InstanceName returns the name of the node's instance, if it has one.
func (n Node) InstanceName() string {
	return Text(n.InstanceInfo, nameKey)
}

// InstanceTraits returns those that the node's instance has asked for, sorted.
func (n Node) InstanceTraits() []string {
	listed, _ := n.InstanceInfo["traits"].([]any)
	var traits []string
	for _, trait := range listed {
		traits = append(traits, fmt.Sprint(trait))
	}
	slices.Sort(traits)
	return traits
}

// Settings are the driver's, without their prefix. Nil leaves one to the operator.
type Settings map[string]any

// Reconfigure changes a running instance's name, traits and settings. It takes back settings that the
// operator forbids, which the driver would only note in last_error.
func (c *Client) Reconfigure(ctx context.Context, node Node, name string, traits []string, settings Settings) error {
	changes, undo := Changes{}, Changes{}
	for setting, value := range settings {
		if key := settingPrefix + setting; node.Setting(setting) != settingText(value) {
			changes[Key("instance_info", key)], undo[Key("instance_info", key)] = value, node.InstanceInfo[key]
		}
	}
	if traits = append([]string{}, traits...); !slices.Equal(slices.Sorted(slices.Values(traits)), node.InstanceTraits()) {
		changes[Key("instance_info", "traits")] = traits
	}
	if name != "" && name != node.InstanceName() {
		changes[Key("instance_info", nameKey)] = name
	}
	if err := c.Change(ctx, node.UUID, changes); err != nil || len(undo) == 0 {
		return err
	}
	reason, err := c.objection(ctx, node.UUID)
	if err != nil || !strings.Contains(reason, "instance_info/"+settingPrefix) {
		return err
	}
	return errors.Join(errors.New(reason), c.Change(ctx, node.UUID, undo))
}

// objection returns why the driver would not deploy the node as it is, if it would not.
func (c *Client) objection(ctx context.Context, id string) (reason string, err error) {
	err = retry(ctx, func() error {
		verdict, err := nodes.Validate(ctx, c.api, id).Extract()
		if err == nil {
			reason = verdict.Deploy.Reason
		}
		return err
	})
	return reason, err
}
