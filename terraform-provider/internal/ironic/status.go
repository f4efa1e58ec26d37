package ironic

import (
	"context"
	"encoding/json"
	"errors"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/baremetal/v1/nodes"
)

// Status is what the driver publishes of a deployment. It is empty if nothing was streamed.
type Status struct {
	State      string  `json:"state"`
	Percent    float64 `json:"percent"`
	Stall      string  `json:"stall"`
	Hypervisor string  `json:"hypervisor"`
	Policy     string  `json:"policy"`
	// Fence is nil for an instance that has none.
	Fence *Fence `json:"fence"`
}

// Fence is the state of an instance's fence.
type Fence struct {
	Epoch     uint64   `json:"epoch"`
	InForce   uint64   `json:"epoch_in_force"`
	Addresses []string `json:"addresses"`
	// Peers counts the addresses of the cluster's other members.
	Peers int `json:"peers"`
}

// Status reads properties/lostwax_status.
func (n Node) Status() Status {
	var status Status
	// Its keys keep their types, and whatever else stands there is no status.
	if text, err := json.Marshal(n.Properties["lostwax_status"]); err != nil || json.Unmarshal(text, &status) != nil {
		return Status{}
	}
	return status
}

// The policies.
const (
	Vanish   = "vanish"
	Resident = "resident"
)

// A Milestone is how far a deployment has come.
type Milestone string

// The milestones, in their order.
const (
	Active    Milestone = "active"
	Copied    Milestone = "copied"
	BareMetal Milestone = "bare_metal"
)

// HasReached tells whether an active instance has come that far.
func (s Status) HasReached(milestone Milestone) bool {
	switch {
	case milestone == Active || s.State == "":
		return true
	case milestone == Copied:
		return s.State == "leaving" || s.State == "done" || s.State == "resident"
	default:
		return s.State == "done" && s.Hypervisor != "stayed"
	}
}

// Setting returns an instance's own value of a setting, or nothing.
func (n Node) Setting(name string) string {
	return settingText(n.InstanceInfo[settingPrefix+name])
}

func settingText(value any) string {
	if value == nil {
		return ""
	}
	text, _ := json.Marshal(value) // Unlike fmt, it writes a million in full.
	return strings.ToLower(strings.Trim(string(text), `" `))
}

// obstacle says why an instance will not reach a milestone by itself, if that is known. The status
// trails a change of the instance's settings, so those count first.
func (n Node) obstacle() error {
	switch status := n.Status(); {
	case !n.isDeployed() || n.isWreck():
		return errors.New("the instance is no longer deployed")
	case n.State() == nodes.Active && n.Power() == "off" && status.State != "leaving":
		return errors.New("the node is off")
	case status.State == "failed":
		return errors.New("the hypervisor has stopped")
	case status.State == "paused" && n.Setting("background_copy") != "true":
		return errors.New("the background copy is off for this node: set `background_copy = true`")
	case status.State == "resident" && n.Setting("policy") != Vanish:
		return errors.New("the hypervisor is resident on this node: set `policy = \"vanish\"`")
	case status.State == "done":
		return errors.New("the guest gave the hypervisor no way out, so it stays until the next boot")
	}
	return nil
}

// AwaitMilestone waits for an active instance to come that far.
func (c *Client) AwaitMilestone(ctx context.Context, id string, milestone Milestone) error {
	_, err := c.Await(ctx, id, func(node Node) (bool, error) {
		if node.State() == nodes.Active && node.Status().HasReached(milestone) {
			return true, nil
		}
		if node.isIn(passing) && !node.isWreck() {
			return false, nil
		}
		return false, node.obstacle()
	})
	return err
}
