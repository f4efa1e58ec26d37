package ironic

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"

	"terraform-provider-lostwax/internal/remote"
)

// A cluster is nothing but its members' allocations. `openstack lostwax cluster` keeps the same
// records, which docs/clusters.md describes.
const (
	clusterKey = "lostwax_cluster"
	rankKey    = "lostwax_rank"
	// sizeKey is rank 0's alone, so that one write commits a creation, a growth or a shrinking.
	sizeKey = "lostwax_size"
)

// MaxMembers is as many as the rules of a fence hold.
const MaxMembers = 1000

// A Blueprint is what a cluster's members have in common. Each has a copy.
type Blueprint struct {
	Name           string   `json:"name"`
	Image          string   `json:"image"`
	ImageChecksum  string   `json:"image_checksum,omitempty"`
	ResourceClass  string   `json:"resource_class"`
	Traits         []string `json:"traits,omitempty"`
	Subnet         string   `json:"subnet"`
	Gateway        string   `json:"gateway,omitempty"`
	Fence          bool     `json:"fence"`
	Policy         string   `json:"policy,omitempty"`
	SSHKeys        []string `json:"ssh_keys,omitempty"`
	UserDataDigest string   `json:"user_data_digest,omitempty"`
}

// UserDataDigest takes the data's SHA-256 in hexadecimal. It is salted, since others can read it.
func UserDataDigest(cluster, hash string) string {
	if hash == "" {
		return ""
	}
	return fmt.Sprintf("%x", sha256.Sum256([]byte(cluster+":"+hash)))
}

func (b Blueprint) equals(other Blueprint) bool {
	ours, _ := json.Marshal(b) // Unlike a comparison, it takes an empty list for none.
	theirs, _ := json.Marshal(other)
	return string(ours) == string(theirs)
}

// HostName returns that of the member with this rank.
func (b Blueprint) HostName(rank int) string {
	return fmt.Sprint(b.Name, "-", rank)
}

// A Member is an instance in a cluster.
type Member struct {
	Instance
	Rank int
	// Node is the one that has it now, if any does.
	Node Node
}

func (m Member) record() map[string]any {
	record, _ := m.Node.InstanceInfo[clusterKey].(map[string]any)
	return record
}

// Address returns the member's, once it has one. It goes along in a migration.
func (m Member) Address() string {
	return Text(m.record(), "address")
}

func (m Member) isUp() bool {
	return m.IsMoving(m.Node) || m.Node.UUID != "" && m.Node.hasBeenActive()
}

// A Cluster is a project's members of one name, by rank. It has none if it does not exist.
type Cluster struct {
	Blueprint
	// Size is 0 until its creation has ended. Members of that rank or above are coming or going.
	Size    int
	Members []Member
}

// The states of a cluster.
const (
	Ready      = "ready"
	Unfinished = "unfinished"
	Degraded   = "degraded"
)

// State tells whether the cluster has all of its members, and no others, and a fence that fits.
func (cl Cluster) State() string {
	up := slices.DeleteFunc(slices.Clone(cl.Members), func(m Member) bool { return m.Rank >= cl.Size || !m.isUp() })
	switch {
	case len(up) < cl.Size:
		return Degraded
	case len(cl.Members) > cl.Size || cl.fenceLag() != nil:
		return Unfinished
	}
	return Ready
}

// fenceLag names a member whose fence is not yet that of this membership. One that is off gets
// the newest rules before its guest runs again.
func (cl Cluster) fenceLag() error {
	if !cl.Fence {
		return nil
	}
	fences, addresses := make([]*Fence, len(cl.Members)), 0
	for at, m := range cl.Members {
		if fences[at] = m.Node.Status().Fence; fences[at] == nil {
			return m.Node.Explain(fmt.Errorf("%s shows no fence", cl.HostName(m.Rank)))
		}
		addresses += len(fences[at].Addresses)
	}
	for at, m := range cl.Members {
		fence := fences[at]
		peers := addresses - len(fence.Addresses)
		if m.Node.Power() != "off" && (fence.Peers != peers || fence.InForce != fence.Epoch) {
			return m.Node.Explain(fmt.Errorf("%s needs rules for %d peers. Its newest are for %d and have the epoch "+
				"%d, and %d is in force", cl.HostName(m.Rank), peers, fence.Peers, fence.Epoch, fence.InForce))
		}
	}
	return nil
}

// Cluster reads the caller's of that name.
func (c *Client) Cluster(ctx context.Context, name string) (Cluster, error) {
	all, err := list[allocation](ctx, c, "allocations", "allocations", url.Values{"fields": {"uuid,owner,node_uuid,extra"}})
	if err != nil {
		return Cluster{}, err
	}
	var cl Cluster
	for _, each := range all {
		var extra struct {
			Blueprint Blueprint `json:"lostwax_cluster"`
			Rank      int       `json:"lostwax_rank"`
			Size      int       `json:"lostwax_size"`
		}
		text, _ := json.Marshal(each.Extra) // It came from JSON.
		if each.Owner != c.project || json.Unmarshal(text, &extra) != nil || extra.Blueprint.Name != name {
			continue
		}
		cl.Blueprint = extra.Blueprint
		cl.Members = append(cl.Members, Member{Instance: Instance{each.UUID, each.NodeUUID}, Rank: extra.Rank})
		if extra.Rank == 0 {
			cl.Size = extra.Size
		}
	}
	if len(cl.Members) == 0 {
		return cl, nil
	}
	slices.SortFunc(cl.Members, func(a, b Member) int { return a.Rank - b.Rank })
	if cl.Members[0].Rank != 0 { // It was undeployed by other means, and the size went with it.
		cl.Size = cl.Members[len(cl.Members)-1].Rank + 1
	}
	return cl, c.locateMembers(ctx, cl.Members)
}

// locateMembers is Locate for many, by one list.
func (c *Client) locateMembers(ctx context.Context, members []Member) error {
	all, err := c.Nodes(ctx, nil)
	holders := map[string]Node{}
	for _, node := range all {
		if moved := (Instance{ID: node.Transfer().Instance}); moved.IsMoving(node) && holders[moved.ID].UUID == "" {
			holders[moved.ID] = node
		}
		if node.InstanceUUID != "" {
			holders[node.InstanceUUID] = node
		}
	}
	for at, m := range members {
		if node, found := holders[m.ID]; found {
			members[at].Node, members[at].NodeUUID = node, node.UUID
		}
	}
	return err
}

// SettledCluster is Cluster, once no member is in a transfer.
func (c *Client) SettledCluster(ctx context.Context, name string) (cl Cluster, err error) {
	err = remote.Poll(ctx, func() (bool, error) {
		cl, err = c.Cluster(ctx, name)
		return !slices.ContainsFunc(cl.Members, func(m Member) bool { return m.IsMoving(m.Node) }), err
	})
	return cl, err
}

// awaitFence waits until the rules in force on every member are those of the membership.
func (c *Client) awaitFence(ctx context.Context, name string) error {
	var lag error
	err := remote.Poll(ctx, func() (bool, error) {
		cl, err := c.SettledCluster(ctx, name)
		if err != nil {
			return false, err
		}
		for _, m := range cl.Members {
			if !m.isUp() || m.Node.Status().State == "failed" {
				return false, m.Node.Explain(fmt.Errorf("%s has failed", cl.HostName(m.Rank)))
			}
		}
		lag = cl.fenceLag()
		return lag == nil, nil
	})
	if err != nil && lag != nil {
		return fmt.Errorf("%w while the fence had not followed: %v", err, lag)
	}
	return err
}
