package provider

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"terraform-provider-lostwax/internal/ironic"
)

const restartRefusal = "this change of `firmware` or `secure_boot` cuts the power of the node's instance: " +
	"set `allow_restart = true`, or destroy the instance first"

func planNode(_ context.Context, d *schema.ResourceDiff, _ any) error {
	if err := judgeNode(d); err != nil {
		return err
	}
	if d.Id() == "" {
		return nil
	}
	err := errors.Join(planOverlay(d, "properties"), planOverlay(d, "interfaces"))
	isFlashed := isFirmwareOutdated(d)
	if isAllowed, _ := configuredBool(d, "allow_restart"); hasInstance(d) && !isAllowed && (isFlashed || isPlanned(d, "secure_boot")) {
		return errors.New(restartRefusal)
	}
	if isFlashed {
		err = errors.Join(err, d.SetNewComputed("firmware_versions"))
	}
	if isFlashed || isPlanned(d, "available") {
		err = errors.Join(err, setUnknown(d, "provision_state", "last_error"))
	}
	return err
}

func judgeNode(d *schema.ResourceDiff) error {
	if bmc := configured(d, "bmc"); isKnownValue(bmc) && bmc.LengthInt() == 0 && d.NewValueKnown("driver") && text(d, "driver") != fakeHardware {
		return errors.New("the node needs a bmc block")
	}
	if configured(d, "firmware").IsWhollyKnown() {
		var components []string
		for _, firmware := range firmwareOf(d) {
			components = append(components, firmware.Component)
		}
		if twice := repeated(components); twice != "" {
			return fmt.Errorf("two firmware blocks name the component %s", twice)
		}
	}
	if !configured(d, "port").IsWhollyKnown() {
		return nil
	}
	var all, management []string
	for _, port := range portsOf(d.Get("port")) {
		if all = append(all, port.MAC); port.Management {
			management = append(management, port.MAC)
		}
	}
	if twice := repeated(all); twice != "" {
		return fmt.Errorf("two ports have the address %s", twice)
	}
	switch {
	case !d.NewValueKnown("driver"):
	case text(d, "driver") == boardHardware:
		if len(all) != 1 || len(management) != 0 {
			return errors.New("a board has one NIC, which is the instance's: give it one port, without `management`")
		}
	case len(management) != 1:
		return fmt.Errorf("exactly one port needs `management = true`, and %d have it", len(management))
	}
	return nil
}

func repeated(items []string) string {
	for at, item := range items {
		if slices.Contains(items[:at], item) {
			return item
		}
	}
	return ""
}

// planOverlay lays a map's configured entries over those that the node has from elsewhere.
func planOverlay(d *schema.ResourceDiff, key string) error {
	if !configured(d, key).IsWhollyKnown() {
		return d.SetNewComputed(key)
	}
	old, _ := d.GetChange(key)
	merged := maps.Clone(old.(object))
	maps.Copy(merged, configuredEntries(d, key))
	if maps.Equal(merged, old.(object)) {
		return d.Clear(key)
	}
	return d.SetNew(key, merged)
}

// hasInstance goes by the state, which is the last refresh's.
func hasInstance(d values) bool {
	instance, _ := d.GetChange("instance_id")
	state, _ := d.GetChange("provision_state")
	return instance != "" || !ironic.IsBroken(state.(string))
}

func isFirmwareOutdated(d values) bool {
	if !configured(d, "firmware").IsWhollyKnown() {
		return true
	}
	known, _ := d.GetChange("firmware_versions")
	versions := map[string]string{}
	for component, version := range known.(object) {
		versions[component] = asText(version)
	}
	return len(ironic.Outdated(firmwareOf(d), versions)) > 0
}

// isFirmwareAsFound keeps the plan empty after an import, which cannot know the images' URLs.
func isFirmwareAsFound(_, _, _ string, d *schema.ResourceData) bool {
	old, _ := d.GetChange("firmware")
	return d.Id() != "" && len(blocks(old)) == 0 && !isFirmwareOutdated(d)
}

func hasSameCabling(_, _, _ string, d *schema.ResourceData) bool {
	old, wanted := d.GetChange("port")
	return d.Id() != "" && configured(d, "port").IsWhollyKnown() && slices.Equal(portsOf(old), portsOf(wanted))
}
