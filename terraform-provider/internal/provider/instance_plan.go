package provider

import (
	"context"
	"errors"
	"slices"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"terraform-provider-lostwax/internal/ironic"
)

// instanceSettings are the arguments that can change in place, beside `node`.
var instanceSettings = []string{
	"name", "traits", "port_ids", "policy", "background_copy", "boot_profile", "moderation", "wait_for", "power_state",
}

func planInstance(ctx context.Context, d *schema.ResourceDiff, meta any) error {
	if err := judgeInstance(d); err != nil || d.Id() == "" {
		return err
	}
	if ironic.IsBroken(text(d, "provision_state")) {
		return errors.Join(d.SetNewComputed("provision_state"), d.ForceNew("provision_state"))
	}
	if isPlanned(d, "node") {
		if err := planPlacement(d); err != nil {
			return err
		}
	}
	if isPlanned(d, "policy") && needsHypervisorBack(d) {
		return d.ForceNew("policy")
	}
	if isPlanned(d, "traits") {
		if fits, err := nodeHasTraits(ctx, d, meta.(*session)); err != nil {
			return err
		} else if !fits {
			return d.ForceNew("traits")
		}
	}
	if isPlanned(d, "port_ids") {
		if err := d.SetNewComputed("addresses"); err != nil {
			return err
		}
	}
	if isPlanned(d, "node") || slices.ContainsFunc(instanceSettings, func(key string) bool { return isPlanned(d, key) }) {
		return setUnknown(d, "progress", "copy_state", "hypervisor_state", "current_policy", "last_error")
	}
	return nil
}

// judgeInstance refuses arguments that contradict each other.
func judgeInstance(d values) error {
	milestone := waitFor(d)
	switch {
	case milestone == ironic.BareMetal && configuredText(d, "policy") == ironic.Resident:
		return errors.New("`wait_for = \"bare_metal\"` would wait for ever with `policy = \"resident\"`, whose " +
			"hypervisor never leaves: wait for \"copied\"")
	case milestone != ironic.Active && configuredText(d, "background_copy") == "false":
		return errors.New("with `background_copy = false` the disk is never whole: wait for \"active\"")
	}
	return judgeImageChecksum(d)
}

func judgeImageChecksum(d values) error {
	if isWeb(configuredText(d, "image")) && configured(d, "image_checksum").IsNull() {
		return errors.New("an image on the web needs its `image_checksum`")
	}
	return nil
}

// A value that only the apply will know is no reason to lose a disk. If it turns out to be one,
// Terraform stops, and the next plan shows the replacement.

func needsHypervisorBack(d *schema.ResourceDiff) bool {
	old, wanted := d.GetChange("policy")
	return wanted == ironic.Resident && (old == ironic.Vanish || text(d, "current_policy") != ironic.Resident)
}

func nodeHasTraits(ctx context.Context, d *schema.ResourceDiff, s *session) (bool, error) {
	// A node that is named may get its traits in the same apply, and there is no other to go to.
	if !configured(d, "traits").IsWhollyKnown() || !configured(d, "node").IsNull() {
		return true, nil
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	client, err := s.ironic(ctx)
	if err != nil {
		return false, err
	}
	node, err := client.Node(ctx, text(d, "current_node"))
	return addedTraits(d).Admits(node), err
}

func addedTraits(d values) ironic.Placement {
	old, wanted := d.GetChange("traits")
	return ironic.Placement{Traits: texts(wanted.(*schema.Set).Difference(old.(*schema.Set)))}
}
