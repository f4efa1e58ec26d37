package ironic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/baremetal/v1/nodes"
	"github.com/gophercloud/gophercloud/v2/openstack/utils"

	"terraform-provider-lostwax/internal/remote"
)

// migrationVersion is the first of Ironic's API that runs service steps without the agent.
const migrationVersion = 108

var servicing = states{nodes.Servicing, nodes.ServiceWait}

// CanMigrate tells whether the instance has an id that outlasts a change of its node.
func (i Instance) CanMigrate() bool {
	return !strings.HasPrefix(i.ID, byNode)
}

// Migrate moves a running, resident instance to the node that is named, and returns that node. It
// first waits for a transfer that is under way, which may be that of a run that was killed. If
// the context ends, it calls its own migration off.
func (c *Client) Migrate(ctx context.Context, i Instance, to Placement, report func(Transfer)) (Node, error) {
	source, err := c.Holder(ctx, i, report)
	if err != nil || source.IsNamed(to.Node) {
		return source, err
	}
	if _, minor, _ := utils.ParseMicroversion(c.api.Microversion); minor < migrationVersion {
		return Node{}, fmt.Errorf("a migration needs version 1.%d of Ironic's API, and %s is in use", migrationVersion, c.api.Microversion)
	}
	if err := c.AwaitMilestone(ctx, source.UUID, Copied); err != nil {
		return Node{}, fmt.Errorf("only a running instance whose disk is whole can migrate: %w", err)
	}
	destination, err := c.readyDestination(ctx, i, to)
	if err != nil {
		return Node{}, err
	}

	m := migration{client: c, instance: i, source: source.UUID, earlier: source.Transfer().ID, report: report}
	if err = m.begin(ctx, destination); err == nil {
		source, err = m.await(ctx, false)
	}
	if ctx.Err() != nil {
		return m.callOff(ctx, destination, err)
	}
	if err != nil {
		return Node{}, err
	}
	if source.IsNamed(destination.UUID) {
		return source, nil
	}
	return Node{}, m.whyItStayed(source)
}

// Holder is Settle for an instance that must be on a node.
func (c *Client) Holder(ctx context.Context, i Instance, report func(Transfer)) (Node, error) {
	node, _, err := c.Settle(ctx, i, report)
	if err == nil && node.UUID == "" {
		err = fmt.Errorf("no node has the instance %s any more: plan again", i.ID)
	}
	return node, err
}

func (c *Client) readyDestination(ctx context.Context, i Instance, to Placement) (Node, error) {
	// The driver frees a node only after the end of the instance's last migration from it or to it.
	_, err := c.Await(ctx, to.Node, func(node Node) (bool, error) {
		return node.Transfer().Instance != i.ID || node.InstanceUUID != "" || !node.IsInUse(), nil
	})
	if ignoreMissing(err) != nil {
		return Node{}, err
	}
	node, err := c.readyNode(ctx, to.Node)
	if err == nil && !to.Admits(node) {
		err = fmt.Errorf("the node %s lacks one of the traits %s", node.Label(), strings.Join(to.Traits, ", "))
	}
	return node, err
}

// A migration is one that this process asks for.
type migration struct {
	client   *Client
	instance Instance
	source   string
	// earlier is the id of the source's last transfer before this one.
	earlier string
	report  func(Transfer)
}

func (m migration) begin(ctx context.Context, destination Node) error {
	step := nodes.ServiceStep{Interface: nodes.InterfaceDeploy, Step: "lostwax_migrate", Args: map[string]any{"destination": destination.UUID}}
	_, err := m.client.follow(ctx, m.source, route{
		goal:    "a migration's source",
		arrived: func(node Node) bool { return node.isIn(servicing) || node.Transfer().ID != m.earlier },
		verbs:   verbs{nodes.Active: nodes.TargetService},
		check:   m.instance.mustHold,
		request: nodes.ProvisionStateOpts{ServiceSteps: []nodes.ServiceStep{step}},
		noAgent: true,
	})
	if remote.HasStatus(err, http.StatusForbidden) {
		return fmt.Errorf("only an operator may migrate an instance: log in with the system's scope, or put "+
			"`node` back. %w", err)
	}
	return err
}

// await returns the node that has the instance at the end. It may ask Ironic to hasten that end.
func (m migration) await(ctx context.Context, cancel bool) (Node, error) {
	_, err := m.client.Await(ctx, m.source, func(node Node) (bool, error) {
		if !m.instance.IsMoving(node) {
			return !node.isIn(servicing) || node.InstanceUUID != m.instance.ID, nil
		}
		m.report(node.Transfer())
		if cancel && node.State() == nodes.ServiceWait {
			// A refusal means a lock, which the next look may find gone, or that it is too late.
			abort := nodes.ProvisionStateOpts{Target: nodes.TargetAbort}
			cancel = nodes.ChangeProvisionState(ctx, m.client.api, node.UUID, abort).ExtractErr() != nil
		}
		return false, nil
	})
	// A lessee may lose sight of the source with the instance.
	if ignoreMissing(err) != nil {
		return Node{}, err
	}
	return m.client.Holder(ctx, m.instance, m.report)
}

// callOff ends a migration that has run out of time or was interrupted. It may be too late for that.
func (m migration) callOff(ctx context.Context, destination Node, why error) (Node, error) {
	why = cmp.Or(why, ctx.Err())
	ctx, cancel := Afterwards(ctx)
	defer cancel()
	node, err := m.await(ctx, true)
	switch {
	case err != nil:
		return Node{}, fmt.Errorf("%w\n\nThe migration could not be called off yet. The next apply waits for its end. The cause: %v", why, err)
	case node.UUID == destination.UUID:
		return node, nil
	}
	return Node{}, fmt.Errorf("%w\n\nThe migration was called off, and the instance stays on %s", why, node.Label())
}

func (m migration) whyItStayed(node Node) error {
	cause := "the driver did not begin it"
	if transfer := node.Transfer(); transfer.ID != m.earlier {
		cause = cmp.Or(strings.TrimSuffix(transfer.Error, "."), "it was "+transfer.State)
	}
	return node.Explain(errors.New("the migration has ended with the instance on " + node.Label() + ": " + cause))
}
