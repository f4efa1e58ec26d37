package ironic

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/baremetal/v1/nodes"
	"github.com/hashicorp/go-uuid"
	"golang.org/x/sync/errgroup"

	"terraform-provider-lostwax/internal/remote"
)

const (
	// portAddresses is the operator's word, in a port's extra, of the addresses that a fence lets it use.
	portAddresses = "lostwax_addresses"
	copySetting   = "background_copy"
)

// ClusterSpec is a cluster that is wanted.
type ClusterSpec struct {
	Blueprint
	Size int
	// ImageInfo is the part of instance_info that names the image.
	ImageInfo map[string]any
	UserData  string
}

// A recruit is a member that has yet to be deployed.
type recruit struct {
	Member
	mac     string
	address netip.Addr
}

// claimMember reserves a node for a rank. Its allocation may exist after a failure.
func (c *Client) claimMember(ctx context.Context, b Blueprint, rank, committed int) (Member, error) {
	id, err := uuid.GenerateUUID()
	if err != nil {
		return Member{}, err
	}
	extra := map[string]any{clusterKey: b, rankKey: rank}
	if rank == 0 {
		extra[sizeKey] = committed
	}
	made, err := c.reserve(ctx, id, map[string]any{
		"uuid": id,
		// Ironic keeps names unique, and so no two runs can claim one rank.
		"name":           fmt.Sprint("lostwax.", cmp.Or(c.project, "system"), ".", b.Name, ".", rank),
		"resource_class": b.ResourceClass,
		"traits":         append([]string{}, b.Traits...),
		"extra":          extra,
	})
	m := Member{Instance: Instance{id, made.NodeUUID}, Rank: rank}
	switch {
	case remote.IsMissing(err):
		return m, fmt.Errorf("another run has claimed %s: let that one end first", b.HostName(rank))
	case err != nil:
		return m, fmt.Errorf("cannot claim a node for %s: %w", b.HostName(rank), err)
	}
	m.Node, err = c.Node(ctx, made.NodeUUID)
	return m, err
}

// recruit finds the member's port on the cluster's subnet.
func (c *Client) recruit(ctx context.Context, b Blueprint, m Member) (recruit, error) {
	if b.Fence && m.Node.Driver != "lostwax" {
		return recruit{}, fmt.Errorf("the node %s has the driver %s, which cannot fence: choose other nodes "+
			"by `resource_class` or `traits`", m.Node.Label(), m.Node.Driver)
	}
	subnet, err := netip.ParsePrefix(b.Subnet)
	if err != nil {
		return recruit{}, err
	}
	ports, err := c.portRecords(ctx, m.Node)
	if err != nil {
		return recruit{}, err
	}
	for _, port := range ports {
		// It is a list, or text with commas.
		for text := range strings.FieldsFuncSeq(fmt.Sprint(port.Extra[portAddresses]), func(r rune) bool {
			return strings.ContainsRune("[], ", r)
		}) {
			if address, err := netip.ParseAddr(text); err == nil && subnet.Contains(address) {
				return recruit{m, port.Address, address}, nil
			}
		}
	}
	return recruit{}, fmt.Errorf("no port of the node %s has an address in %s. An operator gives it one: "+
		"baremetal port set --extra %s=ADDRESS PORT", m.Node.Label(), subnet, portAddresses)
}

func (s ClusterSpec) specOf(r recruit) Spec {
	info := maps.Clone(s.ImageInfo)
	info[clusterKey] = map[string]any{
		"name": s.Name, "rank": r.Rank, "size": s.Size, "address": r.address.String(), "fence": s.Fence,
	}
	return Spec{
		Name:        s.HostName(r.Rank),
		Placement:   Placement{Traits: s.Traits},
		Info:        info,
		UserData:    s.UserData,
		SSHKeys:     s.SSHKeys,
		NetworkData: s.networkData(r),
		// A member that began its copy alone would not share it with those that are slower to boot.
		Settings: Settings{"policy": OrNil(s.Policy), copySetting: false},
	}
}

func (b Blueprint) networkData(r recruit) map[string]any {
	kind, anywhere := "ipv4", netip.IPv4Unspecified()
	if r.address.Is6() {
		kind, anywhere = "ipv6", netip.IPv6Unspecified()
	}
	mask := net.CIDRMask(netip.MustParsePrefix(b.Subnet).Bits(), r.address.BitLen())
	routes := []any{}
	if b.Gateway != "" {
		routes = append(routes, map[string]any{"network": anywhere, "netmask": anywhere, "gateway": b.Gateway})
	}
	return map[string]any{
		"links": []any{map[string]any{"id": "cluster", "type": "phy", "ethernet_mac_address": r.mac}},
		"networks": []any{map[string]any{
			"id": "cluster", "link": "cluster", "type": kind,
			"ip_address": r.address, "netmask": net.IP(mask).String(), "routes": routes,
		}},
		"services": []any{},
	}
}

// startMembers deploys those that are not deployed yet. None starts unless all have an address.
func (c *Client) startMembers(ctx context.Context, spec ClusterSpec, members []Member) error {
	var recruits []recruit
	hosts := make([]any, len(members))
	for _, m := range members {
		address := m.Address()
		if m.Node.State() == nodes.Available {
			r, err := c.recruit(ctx, spec.Blueprint, m)
			if err != nil {
				return err
			}
			recruits, address = append(recruits, r), r.address.String()
		}
		hosts[m.Rank] = map[string]any{"rank": m.Rank, "name": spec.HostName(m.Rank), "address": address}
	}
	return together(ctx, recruits, func(ctx context.Context, r recruit) error {
		own := spec.specOf(r)
		if err := c.Change(ctx, r.NodeUUID, Changes{"instance_info": own.instanceInfo()}); err != nil {
			return err
		}
		reason, err := c.objection(ctx, r.NodeUUID)
		if strings.Contains(reason, settingPrefix+copySetting) { // The operator has fixed it.
			err = c.letCopy(ctx, r.Member)
		}
		if err != nil {
			return err
		}
		drive := own.configDrive(r.ID)
		drive.MetaData[clusterKey] = map[string]any{"name": spec.Name, "rank": r.Rank, "size": spec.Size, "hosts": hosts}
		return c.deploy(ctx, r.Instance, drive)
	})
}

func (c *Client) letCopy(ctx context.Context, m Member) error {
	return c.Change(ctx, m.NodeUUID, Changes{Key("instance_info", settingPrefix+copySetting): nil})
}

// releaseMembers frees rank 0 last, and only after all others, since it has the cluster's size.
func (c *Client) releaseMembers(ctx context.Context, members []Member) error {
	var first, others []Member
	for _, m := range members {
		if m.Rank == 0 {
			first = append(first, m)
		} else {
			others = append(others, m)
		}
	}
	failures := make(chan error, len(members))
	for _, group := range [][]Member{others, first} {
		// One that fails must not keep the rest from being freed.
		_ = together(ctx, group, func(ctx context.Context, m Member) error {
			if err := c.Release(ctx, m.Instance); err != nil {
				failures <- err
			}
			return nil
		})
		if len(failures) > 0 {
			return <-failures
		}
	}
	return nil
}

// atOnce is as many requests as Terraform itself makes by default.
const atOnce = 10

// together works on several items at once. The first failure calls off the rest, and is returned.
func together[T any](ctx context.Context, items []T, work func(context.Context, T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for _, item := range items {
		group.Go(func() error { return work(ctx, item) })
	}
	return group.Wait()
}
