package ironic

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gophercloud/gophercloud/v2/openstack/baremetal/v1/nodes"
)

// ErrLeftOver comes with a failure that could not be undone.
var ErrLeftOver = errors.New("not all of the new members' nodes could be given back")

// CreateCluster makes all members or none. It takes up a creation that was killed.
func (c *Client) CreateCluster(ctx context.Context, spec ClusterSpec) error {
	cl, err := c.SettledCluster(ctx, spec.Name)
	switch {
	case err != nil:
		return err
	case cl.Size > 0:
		return fmt.Errorf("there is a cluster %s already: import it by that name", spec.Name)
	case len(cl.Members) > 0 && !cl.equals(spec.Blueprint):
		return fmt.Errorf("another run has begun a cluster %s, with other arguments. If that run is dead: "+
			"openstack lostwax cluster delete %[1]s", spec.Name)
	}
	return c.reshape(ctx, spec, cl)
}

// ResizeCluster adds or removes the highest ranks, and replaces members that are lost. The others
// keep running. It also finishes or undoes a change that was killed.
func (c *Client) ResizeCluster(ctx context.Context, spec ClusterSpec) error {
	cl, err := c.SettledCluster(ctx, spec.Name)
	switch {
	case err != nil:
		return err
	case len(cl.Members) == 0:
		return fmt.Errorf("there is no cluster %s any more: plan again", spec.Name)
	case cl.UserDataDigest != spec.UserDataDigest:
		return errors.New("`user_data` is not what the cluster was made with, and all members must have the same")
	}
	spec.Blueprint = cl.Blueprint
	return c.reshape(ctx, spec, cl)
}

// DeleteCluster releases every member, and returns them.
func (c *Client) DeleteCluster(ctx context.Context, name string) ([]Member, error) {
	cl, err := c.SettledCluster(ctx, name)
	if err != nil {
		return nil, err
	}
	return cl.Members, c.releaseMembers(ctx, cl.Members)
}

// stays tells whether a member is of use to a cluster of that size.
func (cl Cluster) stays(m Member, size int) bool {
	switch {
	case m.Rank >= size || m.Node.UUID == "" || m.Node.isWreck():
		return false
	case m.Rank < cl.Size || m.Node.State() == nodes.Available:
		return true
	}
	return m.record()["size"] == float64(size) // Else it has another change's list of hosts.
}

func (c *Client) reshape(ctx context.Context, spec ClusterSpec, cl Cluster) error {
	members := make([]Member, spec.Size)
	var leaving []Member
	for _, m := range cl.Members {
		if cl.stays(m, spec.Size) {
			members[m.Rank] = m
		} else {
			leaving = append(leaving, m)
		}
	}
	if spec.Size < cl.Size {
		cl.Size = spec.Size
		if err := c.commitSize(ctx, members[0], cl.Size); err != nil {
			return err
		}
	}
	if err := c.releaseMembers(ctx, leaving); err != nil {
		return err
	}
	for _, m := range leaving {
		if m.Rank < spec.Size {
			// The node may be the only one that fits. If its cleaning fails, the allocation will say so.
			_ = c.AwaitCleaning(ctx, m.Instance)
		}
	}

	// Judged before any is deployed: these are the ones in which nobody has data.
	isNew := make([]bool, spec.Size)
	for rank, m := range members {
		isNew[rank] = rank >= cl.Size || !m.isUp()
	}
	err := c.muster(ctx, spec, cl.Size, members)
	ctx, cancel := Afterwards(ctx)
	defer cancel()
	if err == nil {
		// A write that fails may have landed all the same, so the members that it counts must stay.
		if err := c.commitSize(ctx, members[0], spec.Size); err != nil {
			return fmt.Errorf("the new size may be on record, so %w. The next apply or destroy settles it. The cause: %w", ErrLeftOver, err)
		}
		return nil
	}
	added := slices.DeleteFunc(members, func(m Member) bool { return m.ID == "" || !isNew[m.Rank] })
	if left := c.releaseMembers(ctx, added); left != nil {
		return fmt.Errorf("%w\n\nAlso, %w. The next apply or destroy does it. The cause: %v", err, ErrLeftOver, left)
	}
	return err
}

// muster fills the gaps among the members, and waits until all run inside their fence.
func (c *Client) muster(ctx context.Context, spec ClusterSpec, committed int, members []Member) (err error) {
	for rank := range members {
		if members[rank].ID == "" {
			if members[rank], err = c.claimMember(ctx, spec.Blueprint, rank, committed); err != nil {
				return err
			}
		}
	}
	if err := c.startMembers(ctx, spec, members); err != nil {
		return err
	}
	coming := slices.DeleteFunc(slices.Clone(members), func(m Member) bool {
		return m.isUp() && m.Node.Setting(copySetting) != "false"
	})
	err = together(ctx, coming, func(ctx context.Context, m Member) error {
		_, err := c.follow(ctx, m.NodeUUID, route{goal: "active", arrived: Node.hasBeenActive})
		return err
	})
	if err == nil {
		err = together(ctx, coming, c.letCopy)
	}
	if err == nil {
		err = c.awaitFence(ctx, spec.Name)
	}
	return err
}

// commitSize does nothing without a rank 0, whose replacement brings the size with it.
func (c *Client) commitSize(ctx context.Context, first Member, size int) error {
	if first.ID == "" {
		return nil
	}
	return c.changeAllocation(ctx, first.ID, Changes{Key("extra", sizeKey): size})
}
