package provider

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"terraform-provider-lostwax/internal/ironic"
	"terraform-provider-lostwax/internal/remote"
)

func nodeResource() *schema.Resource {
	return &schema.Resource{
		Description: "A machine that is enrolled in Ironic, and brought to `available`. Every change is made in " +
			"place. A node that has an instance cannot be destroyed.",
		Schema:        nodeSchema(),
		Timeouts:      timeouts(2*time.Hour, 2*time.Hour, time.Hour),
		CustomizeDiff: planNode,
		CreateContext: withIronic("Cannot create the node", createNode),
		ReadContext:   withIronic("Cannot read the node", readNode),
		UpdateContext: keepingState(withIronic("Cannot change the node", updateNode)),
		DeleteContext: withIronic("Cannot destroy the node",
			func(ctx context.Context, d *schema.ResourceData, client *ironic.Client) error {
				return client.DeleteNode(ctx, d.Id())
			}),
		Importer: importer(importNode),
	}
}

func createNode(ctx context.Context, d *schema.ResourceData, client *ironic.Client) error {
	id, err := client.Enrol(ctx, nodeChanges(d))
	d.SetId(id)
	if err == nil {
		err = convergeNode(ctx, d, client)
	}
	if err == nil {
		err = readNode(ctx, d, client)
	}
	if err == nil {
		err = client.FinishEnrolment(ctx, id)
	}
	if err == nil || id == "" {
		return err
	}
	ctx, cancel := ironic.Afterwards(ctx)
	defer cancel()
	if left := client.DeleteNode(ctx, id); left != nil {
		return fmt.Errorf("%w\n\nThe node could not be removed yet, so it stays in the state as tainted. "+
			"The next apply or destroy removes it. The cause: %v", err, left)
	}
	d.SetId("")
	return err
}

func updateNode(ctx context.Context, d *schema.ResourceData, client *ironic.Client) error {
	node, err := client.Node(ctx, d.Id())
	if err != nil {
		return err
	}
	if node.IsLeftInMaintenance() {
		if err := client.SetMaintenance(ctx, node.UUID, false, ""); err != nil {
			return err
		}
		node.Maintenance = false
	}
	// Maintenance lets a node with an instance be changed, but would hold up another's cleaning.
	if isOn, _ := configuredBool(d, "maintenance"); !isOn || node.IsInUse() {
		if err := convergeMaintenance(ctx, d, client, node); err != nil {
			return err
		}
	}
	if err := client.Change(ctx, node.UUID, nodeChanges(d)); err != nil {
		return node.Explain(err)
	}
	if err := convergeNode(ctx, d, client); err != nil {
		return err
	}
	return readNode(ctx, d, client)
}

// convergeNode does all that a patch cannot. Each step sees the node as the last has left it.
func convergeNode(ctx context.Context, d *schema.ResourceData, client *ironic.Client) error {
	for _, step := range []func(context.Context, *schema.ResourceData, *ironic.Client, ironic.Node) error{
		convergeCabling, convergeFirmware, convergeAvailability, convergePower, convergeMaintenance,
	} {
		node, err := client.Node(ctx, d.Id())
		if err == nil {
			err = step(ctx, d, client, node)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func convergeCabling(ctx context.Context, d *schema.ResourceData, client *ironic.Client, node ironic.Node) error {
	if old, wanted := d.GetChange("traits"); d.HasChange("traits") {
		traits := texts(wanted)
		for _, trait := range inspectedTraits {
			if slices.Contains(node.Traits, trait) && !slices.Contains(slices.Concat(texts(old), traits), trait) {
				traits = append(traits, trait)
			}
		}
		if err := client.SetTraits(ctx, node.UUID, traits); err != nil {
			return err
		}
	}
	if !d.HasChange("port") {
		return nil
	}
	old, wanted := d.GetChange("port")
	return client.SetPorts(ctx, node.UUID, portsOf(old), portsOf(wanted))
}

func convergeFirmware(ctx context.Context, d *schema.ResourceData, client *ironic.Client, node ironic.Node) (err error) {
	if d.IsNewResource() && !node.IsOnOffer() {
		// Only this verification reads the BMC.
		if node, err = client.Manage(ctx, node.UUID); err != nil {
			return err
		}
	}
	var outdated []ironic.Firmware
	if wanted := firmwareOf(d); len(wanted) > 0 {
		versions, err := client.FirmwareVersions(ctx, node)
		if err != nil {
			return err
		}
		for _, firmware := range wanted {
			if known := slices.Sorted(maps.Keys(versions)); len(known) > 0 && !slices.Contains(known, firmware.Component) {
				return fmt.Errorf("the firmware component %w", oneOf(firmware.Component, known))
			}
		}
		outdated = ironic.Outdated(wanted, versions)
	}
	secureBoot, isSet := configuredBool(d, "secure_boot")
	switchesSecureBoot := isSet && secureBoot != node.HasSecureBoot()
	if isAllowed, _ := configuredBool(d, "allow_restart"); node.IsInUse() && !isAllowed && (switchesSecureBoot || len(outdated) > 0) {
		return errors.New(restartRefusal)
	}
	if switchesSecureBoot {
		if err := client.SetSecureBoot(ctx, node.UUID, secureBoot); err != nil {
			return err
		}
	}
	return client.UpdateFirmware(ctx, node, outdated)
}

func convergeAvailability(ctx context.Context, d *schema.ResourceData, client *ironic.Client, node ironic.Node) (err error) {
	switch isWanted := d.Get("available").(bool); {
	case !isWanted && node.IsOnOffer():
		_, err = client.Manage(ctx, node.UUID)
	case isWanted && (!node.IsOnOffer() || d.IsNewResource()):
		_, err = client.Provide(ctx, node.UUID)
	}
	return err
}

func convergePower(ctx context.Context, d *schema.ResourceData, client *ironic.Client, node ironic.Node) error {
	wanted := configuredText(d, "power_state")
	if wanted == "" && d.IsNewResource() && node.Power() == "" {
		wanted = "off" // Ironic allocates no node whose power it does not know.
	}
	if wanted == "" || node.IsInUse() {
		return nil
	}
	return client.SetPower(ctx, node.UUID, wanted)
}

func convergeMaintenance(ctx context.Context, d *schema.ResourceData, client *ironic.Client, node ironic.Node) error {
	isOn, isSet := configuredBool(d, "maintenance")
	reason := configuredText(d, "maintenance_reason")
	if !isSet || isOn == node.Maintenance && (!isOn || reason == "" || reason == node.MaintenanceReason) {
		return nil
	}
	return client.SetMaintenance(ctx, node.UUID, isOn, reason)
}

func readNode(ctx context.Context, d *schema.ResourceData, client *ironic.Client) error {
	node, err := client.Node(ctx, d.Id())
	if remote.IsMissing(err) {
		d.SetId("")
		return nil
	}
	if err != nil {
		return err
	}
	ports, err := client.Ports(ctx, node)
	if err != nil {
		return err
	}
	facts := nodeValues(node)
	if facts["firmware_versions"], err = client.FirmwareVersions(ctx, node); err != nil {
		return err
	}
	facts["bmc"], facts["driver_info"] = driverInfoValues(d, node)
	facts["port"] = portValues(d, ironic.WithoutSwaps(node, portsOf(d.Get("port")), ports))
	facts["traits"] = withoutInspected(node.Traits, texts(d.Get("traits")))
	facts["root_device"] = asTexts(node.Properties["root_device"])
	facts["interfaces"] = node.Interfaces()
	facts["available"] = node.IsOnOffer() && !node.IsLeftInMaintenance()
	return setAll(d, facts)
}

func importNode(ctx context.Context, d *schema.ResourceData, s *session) error {
	client, err := s.ironic(ctx)
	if err != nil {
		return err
	}
	node, err := client.Node(ctx, d.Id())
	if err != nil {
		return err
	}
	d.SetId(node.UUID)
	return client.FinishEnrolment(ctx, node.UUID)
}
