package provider

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/hashicorp/terraform-plugin-log/tflog"
	"github.com/hashicorp/terraform-plugin-sdk/v2/diag"
	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"terraform-provider-lostwax/internal/ironic"
)

func clusterResource() *schema.Resource {
	return &schema.Resource{
		Description: "Nodes that run one image, know each other's ranks and addresses, and are fenced from all others. " +
			"They are deployed all or none. A member that is removed loses its disk.",
		Schema:        clusterSchema(),
		Timeouts:      timeouts(time.Hour, time.Hour, time.Hour),
		CustomizeDiff: planCluster,
		CreateContext: withIronic("Cannot create the cluster", createCluster),
		ReadContext:   withIronic("Cannot read the cluster", readCluster),
		UpdateContext: keepingState(withIronic("Cannot resize the cluster", resizeCluster)),
		DeleteContext: deleteCluster,
		Importer:      &schema.ResourceImporter{StateContext: schema.ImportStatePassthroughContext},
	}
}

func planCluster(_ context.Context, d *schema.ResourceDiff, _ any) error {
	if err := judgeCluster(d); err != nil || d.Id() == "" {
		return err
	}
	if isPlanned(d, "size") || text(d, "state") != ironic.Ready {
		return setUnknown(d, "state", "members")
	}
	return nil
}

// judgeCluster refuses arguments that contradict each other.
func judgeCluster(d values) error {
	subnet, noSubnet := netip.ParsePrefix(configuredText(d, "subnet"))
	gateway, noGateway := netip.ParseAddr(configuredText(d, "gateway"))
	switch {
	case d.Get("fence").(bool) && configuredText(d, "policy") == ironic.Vanish:
		return errors.New("a fence needs a resident hypervisor: leave `policy` out, or set `fence = false`")
	case noSubnet == nil && noGateway == nil && !subnet.Contains(gateway):
		return fmt.Errorf("the gateway %s is not in the subnet %s", gateway, subnet)
	}
	return judgeImageChecksum(d)
}

func clusterSpecOf(d values) ironic.ClusterSpec {
	userData := configuredText(d, "user_data")
	spec := ironic.ClusterSpec{
		Blueprint: ironic.Blueprint{
			Name:           text(d, "name"),
			Image:          imageSource(text(d, "image")),
			ImageChecksum:  text(d, "image_checksum"),
			ResourceClass:  text(d, "resource_class"),
			Traits:         slices.Sorted(slices.Values(texts(d.Get("traits")))),
			Subnet:         text(d, "subnet"),
			Gateway:        text(d, "gateway"),
			Fence:          d.Get("fence").(bool),
			Policy:         text(d, "policy"),
			UserDataDigest: ironic.UserDataDigest(text(d, "name"), hashed(userData)),
		},
		Size:      d.Get("size").(int),
		ImageInfo: imageInfo(d),
		UserData:  withoutBOM(userData),
	}
	for _, key := range texts(d.Get("ssh_keys")) {
		spec.SSHKeys = append(spec.SSHKeys, sshKey(key))
	}
	return spec
}

func createCluster(ctx context.Context, d *schema.ResourceData, client *ironic.Client) error {
	spec := clusterSpecOf(d)
	err := client.CreateCluster(ctx, spec)
	if err == nil || errors.Is(err, ironic.ErrLeftOver) {
		d.SetId(spec.Name)
	}
	if err != nil {
		return err
	}
	ctx, cancel := ironic.Afterwards(ctx)
	defer cancel()
	// An error would taint a cluster that runs. With no `state`, the next apply reads it again.
	if err := readCluster(ctx, d, client); err != nil {
		tflog.Warn(ctx, "Cannot read the new cluster", object{"error": err.Error()})
	}
	return nil
}

func resizeCluster(ctx context.Context, d *schema.ResourceData, client *ironic.Client) error {
	if err := client.ResizeCluster(ctx, clusterSpecOf(d)); err != nil {
		return err
	}
	return readCluster(ctx, d, client)
}

func readCluster(ctx context.Context, d *schema.ResourceData, client *ironic.Client) error {
	cluster, err := client.Cluster(ctx, d.Id())
	if err != nil {
		return err
	}
	if len(cluster.Members) == 0 {
		d.SetId("")
		return nil
	}
	var members []any
	for _, m := range cluster.Members {
		members = append(members, object{
			"rank": m.Rank, "name": cluster.HostName(m.Rank), "address": m.Address(),
			"instance": m.ID, "node": m.Node.UUID, "node_name": m.Node.Name,
		})
	}
	facts := object{
		"name": cluster.Name, "size": cluster.Size, "state": cluster.State(), "members": members,
		"image_checksum": cluster.ImageChecksum, "resource_class": cluster.ResourceClass, "traits": cluster.Traits,
		"subnet": cluster.Subnet, "gateway": cluster.Gateway, "fence": cluster.Fence, "policy": cluster.Policy,
		"user_data_digest": cluster.UserDataDigest,
	}
	// These two stay as they were spelt.
	if imageSource(text(d, "image")) != cluster.Image {
		facts["image"] = cluster.Image
	}
	if !slices.EqualFunc(texts(d.Get("ssh_keys")), cluster.SSHKeys, func(a, b string) bool { return sshKey(a) == b }) {
		facts["ssh_keys"] = cluster.SSHKeys
	}
	return setAll(d, facts)
}

func deleteCluster(ctx context.Context, d *schema.ResourceData, meta any) diag.Diagnostics {
	var members []ironic.Member
	client, err := meta.(*session).ironic(ctx)
	if err == nil {
		members, err = client.DeleteCluster(ctx, d.Id())
	}
	if err != nil {
		return failure("Cannot destroy the cluster", err)
	}
	for _, m := range members {
		err = errors.Join(err, client.AwaitCleaning(ctx, m.Instance))
	}
	return warning("The cluster is gone, but not all of its nodes are available yet", err)
}
