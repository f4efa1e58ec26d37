package ironic

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/gophercloud/gophercloud/v2/openstack/baremetal/v1/nodes"

	"terraform-provider-lostwax/internal/remote"
)

type (
	states = []nodes.ProvisionState
	verbs  = map[nodes.ProvisionState]nodes.TargetProvisionState
)

var (
	// Ironic leaves these by itself.
	passing = states{
		nodes.Verifying, nodes.Deploying, nodes.DeployWait, nodes.Deleting, nodes.Cleaning,
		nodes.CleanWait, nodes.Inspecting, nodes.InspectWait, nodes.Adopting, nodes.Rescuing,
		nodes.RescueWait, nodes.Unrescuing, nodes.Servicing, nodes.ServiceWait,
	}
	failed = states{
		nodes.DeployFail, nodes.Error, nodes.CleanFail, nodes.InspectFail, nodes.AdoptFail,
		nodes.RescueFail, nodes.UnrescueFail, nodes.ServiceFail,
	}
	// In these the node has no instance, and is not on offer.
	withdrawn = states{
		nodes.Enroll, nodes.Verifying, nodes.Manageable, nodes.CleanFail, nodes.Inspecting,
		nodes.InspectWait, nodes.InspectFail, nodes.Adopting, nodes.AdoptFail,
	}
	cleaning = states{nodes.Cleaning, nodes.CleanWait, nodes.CleanHold}

	// `service wait` could be left too, but its step may be flashing firmware.
	undeploying = verbs{
		nodes.Active: nodes.TargetDeleted, nodes.DeployWait: nodes.TargetDeleted,
		nodes.DeployFail: nodes.TargetDeleted, nodes.Error: nodes.TargetDeleted,
		nodes.Rescue: nodes.TargetDeleted, nodes.RescueWait: nodes.TargetDeleted,
		nodes.RescueFail: nodes.TargetDeleted, nodes.UnrescueFail: nodes.TargetDeleted,
		nodes.ServiceFail: nodes.TargetDeleted,
		nodes.DeployHold:  nodes.TargetAbort, nodes.ServiceHold: nodes.TargetAbort,
	}
	clearing   = verbs{nodes.DeployFail: nodes.TargetDeleted, nodes.Error: nodes.TargetDeleted}
	recovering = with(clearing, verbs{
		nodes.Enroll: nodes.TargetManage, nodes.CleanFail: nodes.TargetManage,
		nodes.InspectFail: nodes.TargetManage, nodes.AdoptFail: nodes.TargetManage,
		nodes.CleanHold: nodes.TargetAbort,
	})
)

func with(base, more verbs) verbs {
	both := maps.Clone(base)
	maps.Copy(both, more)
	return both
}

func (n Node) isIn(some states) bool {
	return slices.Contains(some, n.State())
}

func (n Node) isDeployed() bool {
	return n.State() != nodes.Available && !n.isIn(withdrawn) && !n.isIn(cleaning)
}

// isWreck tells whether a deployment has failed or is being removed.
func (n Node) isWreck() bool {
	return n.isIn(states{nodes.DeployFail, nodes.Error, nodes.Deleting})
}

// hasBeenActive tells whether the instance is active, or is being rescued or serviced.
func (n Node) hasBeenActive() bool {
	return n.isDeployed() && !n.isWreck() && !n.isIn(states{nodes.Deploying, nodes.DeployWait, nodes.DeployHold})
}

// IsOnOffer tells whether the node is available, in use, or being cleaned to be available.
func (n Node) IsOnOffer() bool {
	isManualCleaning := n.isIn(cleaning) && n.TargetProvisionState == string(nodes.Manageable)
	return !n.isIn(withdrawn) && !isManualCleaning
}

// A route leads a node through Ironic's state machine.
type route struct {
	goal    string
	arrived func(Node) bool
	// verbs has the way on from each state. In any other that passes by itself, the route waits.
	verbs verbs
	// check may forbid a verb.
	check func(Node) error
	// request has the arguments of the route's verbs.
	request nodes.ProvisionStateOpts
	// noAgent has their steps run without a boot of Ironic's agent.
	noAgent bool
}

// order is a route's request for one verb. Gophercloud's own type lacks disable_ramdisk.
type order struct {
	nodes.ProvisionStateOpts
	noAgent bool
}

func (o order) ToProvisionStateMap() (map[string]any, error) {
	body, err := o.ProvisionStateOpts.ToProvisionStateMap()
	if err == nil && o.noAgent {
		body["disable_ramdisk"] = true
	}
	return body, err
}

func in(state nodes.ProvisionState) func(Node) bool {
	return func(node Node) bool { return node.State() == state }
}

// follow reads the node before each request, also one that a lock has turned away: by then the
// node may be in another state, or be somebody else's. It sends each verb once, so it cannot loop.
func (c *Client) follow(ctx context.Context, id string, r route) (Node, error) {
	var (
		sent     = verbs{}
		last     nodes.TargetProvisionState
		refusal  error
		refusing nodes.ProvisionState
	)
	return c.Await(ctx, id, func(node Node) (bool, error) {
		if r.arrived(node) {
			return true, nil
		}
		state := node.State()
		if refusal != nil && state == refusing {
			return false, refusal
		}
		verb, hasWay := r.verbs[state]
		_, isBack := sent[state]
		hasFailed := node.isIn(failed) && last != "" && last != nodes.TargetAbort
		if !hasWay || isBack || hasFailed {
			// The conductor may write last_error only as it unlocks the node.
			if node.isIn(passing) || node.isLocked() {
				return false, nil
			}
			return false, errors.New("the node did not become " + r.goal)
		}
		if r.check != nil {
			if err := r.check(node); err != nil {
				return false, err
			}
		}
		request := order{r.request, r.noAgent}
		request.Target = verb
		err := translate("Ironic", nodes.ChangeProvisionState(ctx, c.api, id, request).ExtractErr())
		switch {
		case err == nil:
			sent[state], last = verb, verb
		case remote.HasStatus(err, http.StatusBadRequest):
			// It counts unless the state has moved on since it was read.
			refusal, refusing = err, state
		case !remote.IsPassing(err):
			return false, err
		}
		return false, nil
	})
}

func isFree(node Node) error {
	if node.IsInUse() {
		return errors.New("the node has an instance: destroy that first")
	}
	return nil
}

// canClean refuses early: in maintenance, Ironic ignores the agent and waits for ever.
func canClean(node Node) error {
	if node.Maintenance && node.State() == nodes.Manageable {
		return errors.New("a node in maintenance cannot be cleaned: set `maintenance = false`")
	}
	return isFree(node)
}

func (c *Client) manage(ctx context.Context, id string, more verbs) (Node, error) {
	all := with(with(recovering, verbs{nodes.Available: nodes.TargetManage}), more)
	return c.follow(ctx, id, route{
		goal:    "manageable",
		arrived: in(nodes.Manageable),
		verbs:   all,
		check:   isFree,
	})
}

// Manage takes a node that has no instance off offer.
func (c *Client) Manage(ctx context.Context, id string) (Node, error) {
	node, err := c.manage(ctx, id, nil)
	if err == nil && node.Fault == "clean failure" {
		// That is Ironic's own maintenance, which would hold up the next cleaning.
		node.Maintenance, err = false, c.SetMaintenance(ctx, id, false, "")
	}
	return node, err
}

// Provide makes a node that has no instance available. Ironic may clean it on the way.
func (c *Client) Provide(ctx context.Context, id string) (Node, error) {
	node, err := c.Node(ctx, id)
	if err == nil && !node.IsOnOffer() {
		node, err = c.Manage(ctx, id)
	}
	if err != nil {
		return node, err
	}
	return c.follow(ctx, id, route{
		goal: "available",
		// Somebody may take it between two looks.
		arrived: func(node Node) bool { return node.State() == nodes.Available || node.IsInUse() },
		verbs:   with(recovering, verbs{nodes.Manageable: nodes.TargetProvide}),
		check:   canClean,
	})
}

// runSteps cleans a manageable node, or services an active one, which then comes back to that state.
func (c *Client) runSteps(ctx context.Context, node Node, steps []nodes.CleanStep) error {
	request := nodes.ProvisionStateOpts{Target: nodes.TargetClean, CleanSteps: steps}
	home := nodes.Manageable
	if node.IsInUse() {
		request, home = nodes.ProvisionStateOpts{Target: nodes.TargetService, ServiceSteps: steps}, nodes.Active
	} else if err := canClean(node); err != nil {
		return node.Explain(err)
	}
	err := retry(ctx, func() error { return nodes.ChangeProvisionState(ctx, c.api, node.UUID, request).ExtractErr() })
	if err != nil {
		return node.Explain(err)
	}
	_, err = c.follow(ctx, node.UUID, route{goal: fmt.Sprint(home, " again"), arrived: in(home)})
	return err
}
