package provider

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/terraform-plugin-sdk/v2/diag"
	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"terraform-provider-lostwax/internal/ironic"
)

// Keys of instance_info, for what Ironic does not show as it was given.
const (
	addressesKey = "terraform_addresses"
	// The agent's deployment replaces a URL with the one that it redirects to.
	imageKey = "terraform_image"
)

func instanceResource() *schema.Resource {
	return &schema.Resource{
		Description: "An OS on a bare-metal node. It starts at once, and its disk is filled while it runs. " +
			"A replacement or a destroy loses that disk.",
		Schema:        instanceSchema(),
		Timeouts:      timeouts(time.Hour, time.Hour, time.Hour),
		CustomizeDiff: planInstance,
		CreateContext: createInstance,
		ReadContext:   withIronic("Cannot read the instance", readInstance),
		UpdateContext: keepingState(updateInstance),
		DeleteContext: deleteInstance,
		Importer:      importer(importInstance),
	}
}

func instanceOf(d values) ironic.Instance {
	return ironic.Instance{ID: d.Id(), NodeUUID: cmp.Or(text(d, currentNode), stored(d, currentNode))}
}

func waitFor(d values) ironic.Milestone {
	return cmp.Or(ironic.Milestone(configuredText(d, "wait_for")), ironic.Active)
}

func settingsOf(d values) ironic.Settings {
	settings := ironic.Settings{"policy": ironic.OrNil(text(d, "policy"))}
	for _, name := range []string{"background_copy", "boot_profile"} {
		settings[name] = nil
		if value := text(d, name); value != "" {
			settings[name] = value == "true"
		}
	}
	for name := range moderationLimits {
		settings[name] = d.Get("moderation").(object)[name]
	}
	return settings
}

func portIDsOf(d values) []string {
	ids := texts(d.Get("port_ids"))
	for at, id := range ids {
		ids[at] = strings.ToLower(id)
	}
	return ids
}

// imageInfo returns the part of instance_info that names the image.
func imageInfo(d values) object {
	info := object{"image_source": imageSource(text(d, "image"))}
	if image := text(d, "image"); isWeb(image) {
		info[imageKey] = image
	}
	if checksum := text(d, "image_checksum"); isWeb(checksum) {
		info["image_checksum"] = checksum
	} else if checksum != "" {
		// This form also suits the agent, should the node fall back to it.
		info["image_os_hash_algo"], info["image_os_hash_value"], _ = strings.Cut(normalChecksum(checksum), ":")
	}
	return info
}

func specOf(d values) (ironic.Spec, error) {
	spec := ironic.Spec{
		Name: text(d, "name"),
		Placement: ironic.Placement{
			Node:          text(d, "node"),
			ResourceClass: configuredText(d, "resource_class"),
			Traits:        slices.Sorted(slices.Values(texts(d.Get("traits")))),
		},
		Info:     imageInfo(d),
		UserData: withoutBOM(configuredText(d, "user_data")),
		Settings: settingsOf(d),
		Ports:    portIDsOf(d),
	}
	if hints := d.Get("root_device").(object); len(hints) > 0 {
		spec.Info["root_device"] = hints
	}
	if quota := d.Get("tables_quota_mb").(int); quota > 0 {
		spec.Info["lostwax_tables_quota_mb"] = quota
	}
	for _, key := range texts(d.Get("ssh_keys")) {
		spec.SSHKeys = append(spec.SSHKeys, sshKey(key))
	}
	var err error
	spec.NetworkData, err = parseNetworkData(text(d, "network_data"))
	if addresses := staticAddresses(spec.NetworkData); len(addresses) > 0 {
		spec.Info[addressesKey] = addresses
	}
	return spec, err
}

func createInstance(ctx context.Context, d *schema.ResourceData, meta any) diag.Diagnostics {
	const summary = "Cannot create the instance"
	s := meta.(*session)
	spec, err := specOf(d)
	if err != nil {
		return failure(summary, err)
	}
	client, err := s.ironic(ctx)
	if err != nil {
		return failure(summary, err)
	}
	launch, err := client.Launch(ctx, spec)
	diagnostics := failure(summary, err)
	if launch == nil {
		return diagnostics
	}
	d.SetId(launch.ID)
	diagnostics = append(diagnostics, failure(summary, setAll(d, object{"current_node": launch.NodeUUID, "imported": false}))...)
	if err == nil {
		// From here on an error would taint the instance, and its tenant may have data there.
		diagnostics = append(diagnostics, settleInstance(ctx, d, client)...)
	}
	if s.isAbandoned(ctx) {
		launch.Abandon()
		return diagnostics
	}
	ctx, cancel := ironic.Afterwards(ctx)
	defer cancel()
	if isOurs, err := launch.Finish(ctx); !isOurs {
		d.SetId("")
		return failure(summary, err)
	} else if err != nil {
		diagnostics = append(diagnostics, warning("The instance is still marked as unfinished", fmt.Errorf(
			"%w.\n\nAnother apply could take it up. Run: baremetal allocation unset --extra terraform_pulse %s", err, d.Id()))...)
	}
	return diagnostics
}

// settleInstance does what is left once a new instance is active. It only warns.
func settleInstance(ctx context.Context, d *schema.ResourceData, client *ironic.Client) diag.Diagnostics {
	diagnostics := awaitInstance(ctx, d, client)
	if power := configuredText(d, "power_state"); power != "" {
		diagnostics = append(diagnostics, warning("The instance is not "+power, client.SetPower(ctx, text(d, "current_node"), power))...)
	}
	ctx, cancel := ironic.Afterwards(ctx)
	defer cancel()
	err := errors.Join(d.Set("provision_state", "active"), readInstance(ctx, d, client))
	return append(diagnostics, warning("Cannot read the new instance", err)...)
}

func awaitInstance(ctx context.Context, d *schema.ResourceData, client *ironic.Client) diag.Diagnostics {
	milestone := waitFor(d)
	if milestone == ironic.Active {
		return nil
	}
	return warning(fmt.Sprintf("The instance is kept, but has not reached %q", milestone),
		client.AwaitMilestone(ctx, text(d, "current_node"), milestone))
}

func readInstance(ctx context.Context, d *schema.ResourceData, client *ironic.Client) error {
	node, exists, err := client.Locate(ctx, instanceOf(d))
	switch {
	case err != nil:
		return err
	case !exists:
		d.SetId("")
		return nil
	case node.UUID == "":
		return d.Set("provision_state", ironic.NoNode)
	case instanceOf(d).IsMoving(node) && stored(d, "provision_state") != "":
		// Its parts are on their way between two nodes, and neither shows them all.
		return nil
	}
	ports, err := client.VIFs(ctx, node)
	if err != nil {
		return err
	}
	known := portIDsOf(d)
	slices.SortStableFunc(ports, func(a, b string) int { return rank(known, a) - rank(known, b) })
	addresses, err := client.Addresses(ctx, ports)
	if err != nil {
		return err
	}
	for _, address := range texts(node.InstanceInfo[addressesKey]) {
		if !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	facts := instanceValues(d, node)
	facts["port_ids"], facts["addresses"] = ports, addresses
	return setAll(d, facts)
}

// rank puts what is not in the list behind all that is.
func rank(list []string, item string) int {
	if at := slices.Index(list, item); at >= 0 {
		return at
	}
	return len(list)
}

func instanceValues(d values, node ironic.Node) object {
	status, moderation := node.Status(), object{}
	for name := range moderationLimits {
		if number, err := strconv.Atoi(node.Setting(name)); err == nil {
			moderation[name] = number
		}
	}
	facts := object{
		"name":              node.InstanceName(),
		"traits":            node.InstanceTraits(),
		"root_device":       asTexts(node.InstanceInfo["root_device"]),
		"policy":            node.Setting("policy"),
		"background_copy":   node.Setting("background_copy"),
		"boot_profile":      node.Setting("boot_profile"),
		"moderation":        moderation,
		"power_state":       node.Power(),
		"current_node":      node.UUID,
		"current_node_name": node.Name,
		"current_policy":    status.Policy,
		"provision_state":   node.ProvisionState,
		"progress":          status.Percent,
		"copy_state":        status.State,
		"hypervisor_state":  status.Hypervisor,
		"last_error":        node.LastError,
	}
	if quota, err := strconv.Atoi(node.Setting("tables_quota_mb")); err == nil {
		facts["tables_quota_mb"] = quota
	}
	maps.Copy(facts, placementValues(d, node))
	maps.Copy(facts, arrivalValues(d, node))
	known := imageSource(text(d, "image"))
	shown := ironic.Text(node.InstanceInfo, "image_source")
	if isByAgent := node.InstanceInfo["image_url"] != nil; isByAgent && isWeb(shown) {
		shown = cmp.Or(ironic.Text(node.InstanceInfo, imageKey), shown)
	}
	if shown != "" && unmasked(shown, known) != known {
		facts["image"] = shown
	}
	return facts
}

func staticAddresses(networkData object) []string {
	var addresses []string
	networks, _ := networkData["networks"].([]any)
	for _, each := range networks {
		network, _ := each.(object)
		if address, _, _ := strings.Cut(ironic.Text(network, "ip_address"), "/"); address != "" {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

func updateInstance(ctx context.Context, d *schema.ResourceData, meta any) diag.Diagnostics {
	const summary = "Cannot change the instance"
	client, err := meta.(*session).ironic(ctx)
	if err == nil && d.HasChange("node") {
		if err := placeInstance(ctx, d, client); err != nil {
			return failure("Cannot migrate the instance", err)
		}
	}
	if err == nil && d.HasChanges(instanceSettings...) {
		err = changeInstance(ctx, d, client)
	}
	if err != nil {
		return failure(summary, err)
	}
	var diagnostics diag.Diagnostics
	if d.HasChanges("wait_for", "policy", "background_copy", "moderation", "power_state") && text(d, "power_state") != "off" {
		diagnostics = awaitInstance(ctx, d, client)
	}
	ctx, cancel := ironic.Afterwards(ctx)
	defer cancel()
	return append(diagnostics, failure(summary, readInstance(ctx, d, client))...)
}

func changeInstance(ctx context.Context, d *schema.ResourceData, client *ironic.Client) error {
	node, err := client.Holder(ctx, instanceOf(d), logProgress(ctx))
	if err == nil {
		err = d.Set(currentNode, node.UUID)
	}
	if err != nil {
		return err
	}
	if added := addedTraits(d); !added.Admits(node) {
		return fmt.Errorf("the node %s lacks one of the traits %s", node.Label(), strings.Join(added.Traits, ", "))
	}
	settings := settingsOf(d)
	if !d.HasChange("policy") {
		delete(settings, "policy") // One that a migration has written out must stay.
	}
	err = client.Reconfigure(ctx, node, text(d, "name"), texts(d.Get("traits")), settings)
	if err == nil && d.HasChange("port_ids") {
		err = client.SetVIFs(ctx, node.UUID, portIDsOf(d))
	}
	if err != nil || !d.HasChange("power_state") {
		return node.Explain(err)
	}
	return client.SetPower(ctx, node.UUID, text(d, "power_state"))
}

func deleteInstance(ctx context.Context, d *schema.ResourceData, meta any) diag.Diagnostics {
	instance := instanceOf(d)
	client, err := meta.(*session).ironic(ctx)
	if err == nil {
		// It may have moved since the state was last refreshed.
		var node ironic.Node
		node, _, err = client.Settle(ctx, instance, logProgress(ctx))
		instance.NodeUUID = cmp.Or(node.UUID, instance.NodeUUID)
	}
	if err == nil {
		err = client.Release(ctx, instance)
	}
	if err != nil {
		return failure("Cannot destroy the instance", err)
	}
	return warning("The instance is gone, but its node is not available yet", client.AwaitCleaning(ctx, instance))
}

func importInstance(ctx context.Context, d *schema.ResourceData, s *session) error {
	client, err := s.ironic(ctx)
	if err != nil {
		return err
	}
	instance, err := client.Adopt(ctx, d.Id())
	if err != nil {
		return err
	}
	d.SetId(instance.ID)
	return setAll(d, object{"current_node": instance.NodeUUID, "imported": true})
}
