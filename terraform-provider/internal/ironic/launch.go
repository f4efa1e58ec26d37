package ironic

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/baremetal/v1/nodes"

	"terraform-provider-lostwax/internal/remote"
)

// Grace is how long the tidying up may take after a run has timed out or been interrupted.
const Grace = 2 * time.Minute

// Afterwards returns a context for that.
func Afterwards(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), Grace)
}

// Placement says which nodes will do: the one that is named, or any of a resource class.
type Placement struct {
	Node          string
	ResourceClass string
	Traits        []string
}

// Admits tells whether the node is one of those.
func (p Placement) Admits(node Node) bool {
	return (p.Node == "" || node.IsNamed(p.Node)) &&
		(p.ResourceClass == "" || p.ResourceClass == node.ResourceClass) &&
		!slices.ContainsFunc(p.Traits, func(trait string) bool { return !slices.Contains(node.Traits, trait) })
}

// Spec is an instance that is wanted.
type Spec struct {
	Name      string
	Placement Placement
	// Info is the instance_info, less the name and the settings.
	Info        map[string]any
	UserData    string
	SSHKeys     []string
	NetworkData map[string]any
	// Settings and Ports can change in place, and so are no part of the digest.
	Settings Settings `json:"-"`
	Ports    []string `json:"-"`
}

// digest is salted, since others can read it and user data may hold a password.
func (s Spec) digest(salt string) string {
	text, _ := json.Marshal(s) // All of it came from JSON or from strings.
	return fmt.Sprintf("%x", sha256.Sum256(append(text, salt...)))
}

func (s Spec) fits(orphan allocation) bool {
	return orphan.Extra[markDigest] == s.digest(orphan.UUID)
}

func (s Spec) instanceInfo() map[string]any {
	info := maps.Clone(s.Info)
	info[nameKey] = s.Name
	if len(s.Placement.Traits) > 0 {
		info["traits"] = s.Placement.Traits
	}
	for name, value := range s.Settings {
		if value != nil {
			info[settingPrefix+name] = value
		}
	}
	return info
}

func (s Spec) configDrive(id string) nodes.ConfigDrive {
	keys := map[string]string{}
	for number, key := range s.SSHKeys {
		keys[fmt.Sprint("key-", number)] = key
	}
	return nodes.ConfigDrive{
		MetaData:    map[string]any{"uuid": id, "name": s.Name, "hostname": s.Name, "public_keys": keys},
		NetworkData: s.NetworkData,
		UserData:    OrNil(s.UserData),
	}
}

// A Launch is an active instance that a later apply would take up, until Finish is called.
type Launch struct {
	Instance
	claim *claim
}

// Launch allocates a node, and deploys to it until it is active. After a failure it gives the node
// back. If that fails too, the error comes with a Launch, whose instance must be destroyed later.
func (c *Client) Launch(ctx context.Context, spec Spec) (*Launch, error) {
	launch, err := c.resume(ctx, spec)
	if launch == nil && err == nil {
		launch, err = c.begin(ctx, spec)
	}
	if err == nil {
		_, err = c.follow(ctx, launch.NodeUUID, route{goal: "active", arrived: Node.hasBeenActive})
	}
	if err == nil || launch == nil {
		return launch, err
	}

	ctx, cancel := Afterwards(ctx)
	defer cancel()
	if errors.Is(launch.claim.check(ctx), errTakenOver) {
		launch.Abandon()
		return nil, errTakenOver
	}
	node, _, left := c.Locate(ctx, launch.Instance)
	if node.UUID != "" && node.hasBeenActive() {
		return launch, nil // It was only our view of it that failed.
	}
	if left == nil {
		left = c.Release(ctx, launch.Instance)
	}
	if left != nil {
		return launch, fmt.Errorf("%w\n\nThe node could not be given back yet, so the instance stays in "+
			"the state as tainted. The next apply or destroy removes it. The cause: %v", err, left)
	}
	launch.Abandon()
	return nil, err
}

// Finish tells that Terraform is about to record the instance. It is false if another run has it.
func (l *Launch) Finish(ctx context.Context) (bool, error) {
	err := l.claim.keep(ctx)
	return !errors.Is(err, errTakenOver), err
}

// Abandon leaves the instance to the next apply.
func (l *Launch) Abandon() {
	l.claim.stop()
}

// resume takes up the deployment that a killed run began. One that cannot be used is released,
// unless somebody may have data there.
func (c *Client) resume(ctx context.Context, spec Spec) (*Launch, error) {
	orphan, err := c.findOrphan(ctx, spec)
	if orphan == nil {
		return nil, err
	}
	launch := &Launch{Instance{ID: orphan.UUID, NodeUUID: orphan.NodeUUID}, c.newClaim(orphan.UUID)}
	node, _, err := c.Locate(ctx, launch.Instance)
	if err != nil {
		return nil, err
	}
	isAlive := node.UUID != "" && node.isDeployed() && !node.isWreck()
	if isAlive && node.hasBeenActive() && !spec.fits(*orphan) {
		return nil, fmt.Errorf("a run that was killed has left an active instance called %s on the node %s, with "+
			"other arguments. Import %s, or if nobody needs its disk, run: baremetal node undeploy %[2]s",
			spec.Name, node.Label(), orphan.UUID)
	}
	if err := launch.claim.beat(ctx); err != nil {
		return nil, err
	}
	if isAlive && spec.fits(*orphan) {
		launch.claim.start(ctx)
		return launch, nil
	}
	if err := c.Release(ctx, launch.Instance); err != nil {
		return nil, err
	}
	// The node may be the only one that fits. If its cleaning fails, the allocation will say so.
	_ = c.AwaitCleaning(ctx, launch.Instance)
	return nil, nil
}

func (c *Client) begin(ctx context.Context, spec Spec) (*Launch, error) {
	wanted := spec.Placement
	if wanted.Node != "" {
		node, err := c.readyNode(ctx, wanted.Node)
		if err != nil {
			return nil, err
		}
		wanted.Node, wanted.ResourceClass = node.UUID, node.ResourceClass
	}
	cl, made, err := c.allocate(ctx, spec, wanted)
	if cl == nil {
		return nil, err
	}
	launch := &Launch{Instance{ID: cl.id, NodeUUID: made.NodeUUID}, cl}
	if err == nil {
		err = c.Change(ctx, made.NodeUUID, Changes{"instance_info": spec.instanceInfo()})
	}
	if err == nil {
		err = c.SetVIFs(ctx, made.NodeUUID, spec.Ports)
	}
	if err == nil {
		err = c.deploy(ctx, launch.Instance, spec.configDrive(cl.id))
	}
	return launch, err
}

// deploy starts the deployment of an instance whose node has its instance_info.
func (c *Client) deploy(ctx context.Context, i Instance, drive nodes.ConfigDrive) error {
	_, err := c.follow(ctx, i.NodeUUID, route{
		goal:    "active",
		arrived: func(node Node) bool { return node.State() != nodes.Available },
		verbs:   verbs{nodes.Available: nodes.TargetActive},
		check:   i.mustHold,
		request: nodes.ProvisionStateOpts{ConfigDrive: drive},
	})
	return err
}

// readyNode waits for a named node to be cleaned, and clears a failed deployment that nobody holds.
func (c *Client) readyNode(ctx context.Context, name string) (Node, error) {
	node, err := c.Node(ctx, name)
	switch {
	case remote.HasStatus(err, http.StatusNotFound):
		return node, fmt.Errorf("there is no node %s that you own or lease", name)
	case err != nil:
		return node, err
	case node.IsInUse() && node.State() != nodes.Deleting:
		return node, node.Explain(errors.New("the node has an instance already: import or destroy that"))
	case node.Maintenance:
		return node, node.Explain(errors.New("a node in maintenance takes no instance"))
	case node.Power() == "":
		return node, node.Explain(errors.New("Ironic allocates no node whose power it does not know: check its BMC"))
	case node.ResourceClass == "":
		return node, fmt.Errorf("Ironic allocates only nodes that have a resource class. Give %s one: "+
			"baremetal node set --resource-class baremetal %[1]s", node.Label())
	}
	return c.follow(ctx, node.UUID, route{goal: "available", arrived: in(nodes.Available), verbs: clearing, check: isFree})
}
