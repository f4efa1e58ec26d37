package ironic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/baremetal/v1/nodes"

	"terraform-provider-lostwax/internal/remote"
)

// Node is Ironic's record of a machine.
type Node struct {
	nodes.Node
	// SecureBoot is nil if the BMC does not tell.
	SecureBoot *bool `json:"secure_boot"`
}

// State returns the provision state.
func (n Node) State() nodes.ProvisionState {
	return nodes.ProvisionState(n.ProvisionState)
}

// Label returns the name, or else the UUID.
func (n Node) Label() string {
	return cmp.Or(n.Name, n.UUID)
}

// HasSecureBoot tells whether that is known to be on.
func (n Node) HasSecureBoot() bool {
	return n.SecureBoot != nil && *n.SecureBoot
}

// Interfaces returns the node's, by kind.
func (n Node) Interfaces() map[string]string {
	return map[string]string{
		"bios": n.BIOSInterface, "boot": n.BootInterface, "console": n.ConsoleInterface,
		"deploy": n.DeployInterface, "firmware": n.FirmwareInterface, "inspect": n.InspectInterface,
		"management": n.ManagementInterface, "network": n.NetworkInterface, "power": n.PowerInterface,
		"raid": n.RAIDInterface, "rescue": n.RescueInterface, "storage": n.StorageInterface,
		"vendor": n.VendorInterface,
	}
}

// IsNamed tells whether name is the node's name or UUID.
func (n Node) IsNamed(name string) bool {
	return name != "" && (name == n.Name || strings.EqualFold(name, n.UUID))
}

// IsInUse tells whether a tenant has the node, or may have data on it.
func (n Node) IsInUse() bool {
	return n.InstanceUUID != "" || n.isDeployed() && !n.isWreck()
}

// A lessee is shown a notice in place of the fields that only the owner may read.
func isRedacted(text string) bool {
	return strings.HasPrefix(text, "** ")
}

func (n Node) isLocked() bool {
	return n.Reservation != "" && !isRedacted(n.Reservation)
}

// Explain adds the node's state and last error to a failure.
func (n Node) Explain(err error) error {
	if err == nil || n.UUID == "" {
		return err
	}
	facts := fmt.Sprintf("The node %s is in the state %q", n.Label(), n.ProvisionState)
	if n.Maintenance {
		facts += fmt.Sprintf(", and in maintenance (%s)", cmp.Or(n.MaintenanceReason, "no reason given"))
	}
	if n.isLocked() {
		facts += ", and locked by " + n.Reservation
	}
	if stall := n.Status().Stall; stall != "" {
		facts += ". Its copy is waiting for the " + stall
	}
	if n.LastError == "" {
		return fmt.Errorf("%w.\n\n%s. It has no last_error.", err, facts)
	}
	return fmt.Errorf("%w.\n\n%s. Its last_error: %s", err, facts, n.LastError)
}

// Node reads one by its name or UUID.
func (c *Client) Node(ctx context.Context, name string) (Node, error) {
	var node Node
	err := c.send(ctx, http.MethodGet, nil, &node, "nodes", url.PathEscape(name))
	return node, err
}

// Nodes lists those that the caller may see, and that match.
func (c *Client) Nodes(ctx context.Context, filter url.Values) ([]Node, error) {
	return list[Node](ctx, c, "nodes", "nodes/detail", filter)
}

// Await reads a node until probe is done with it. An error tells how the node was last seen.
func (c *Client) Await(ctx context.Context, id string, probe func(Node) (bool, error)) (Node, error) {
	var last Node
	err := remote.Poll(ctx, func() (bool, error) {
		node, err := c.Node(ctx, id)
		if err != nil {
			return false, err
		}
		last = node
		return probe(node)
	})
	return last, last.Explain(err)
}

// Changes maps the paths of a JSON patch to their new values. Nil removes what is there.
type Changes map[string]any

// Key returns the path of a key in one of a node's dictionaries.
func Key(field, key string) string {
	return field + "/" + strings.NewReplacer("~", "~0", "/", "~1").Replace(key)
}

func (changes Changes) patch() []map[string]any {
	var patch []map[string]any
	for _, path := range slices.Sorted(maps.Keys(changes)) {
		value := changes[path]
		if value != nil {
			patch = append(patch, map[string]any{"op": "add", "path": "/" + path, "value": value})
			continue
		}
		// Removing a key that is missing is an error, and a request may be repeated.
		if strings.Contains(path, "/") {
			patch = append(patch, map[string]any{"op": "add", "path": "/" + path, "value": ""})
		}
		patch = append(patch, map[string]any{"op": "remove", "path": "/" + path})
	}
	return patch
}

// Change patches a node.
func (c *Client) Change(ctx context.Context, id string, changes Changes) error {
	if len(changes) == 0 {
		return nil
	}
	if changes["driver"] != nil {
		id += "?reset_interfaces=true"
	}
	return c.send(ctx, http.MethodPatch, changes.patch(), nil, "nodes", id)
}

// SetTraits replaces a node's traits.
func (c *Client) SetTraits(ctx context.Context, id string, traits []string) error {
	body := map[string]any{"traits": append([]string{}, traits...)}
	return c.send(ctx, http.MethodPut, body, nil, "nodes", id, "traits")
}

// SetMaintenance turns maintenance on, with a reason, or off.
func (c *Client) SetMaintenance(ctx context.Context, id string, on bool, reason string) error {
	return retry(ctx, func() error {
		if on {
			return nodes.SetMaintenance(ctx, c.api, id, nodes.MaintenanceOpts{Reason: reason}).ExtractErr()
		}
		return nodes.UnsetMaintenance(ctx, c.api, id).ExtractErr()
	})
}

// Power returns "on" or "off", or nothing if Ironic does not know.
func (n Node) Power() string {
	return strings.TrimPrefix(n.PowerState, "power ")
}

// shutdownSeconds is how long a guest has to act on the power button.
const shutdownSeconds = 60

// SetPower turns a node "on" or "off". A guest is first asked to shut down.
func (c *Client) SetPower(ctx context.Context, id, wanted string) error {
	settled := func(node Node) (bool, error) { return node.TargetPowerState == "", nil }
	node, err := c.Await(ctx, id, settled)
	requests := []nodes.PowerStateOpts{{Target: nodes.TargetPowerState("power " + wanted)}}
	if wanted == "off" && node.isDeployed() {
		requests = slices.Insert(requests, 0, nodes.PowerStateOpts{Target: nodes.SoftPowerOff, Timeout: shutdownSeconds})
	}
	for _, request := range requests {
		if err != nil || node.Power() == wanted {
			return err
		}
		err = retry(ctx, func() error { return nodes.ChangePowerState(ctx, c.api, id, request).ExtractErr() })
		if err == nil {
			node, err = c.Await(ctx, id, settled)
		} else if request.Target == nodes.SoftPowerOff && remote.HasStatus(err, http.StatusBadRequest) {
			err = nil // The BMC has no such button.
		}
	}
	if err == nil && node.Power() != wanted {
		return node.Explain(errors.New("the BMC did not turn the power " + wanted))
	}
	return err
}
