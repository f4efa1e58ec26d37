package ironic

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/gophercloud/gophercloud/v2/openstack/baremetal/v1/nodes"
)

// NoFirmware is the firmware interface that knows nothing.
const NoFirmware = "no-firmware"

// Firmware is the wanted version of a component, and the image that has it.
type Firmware struct {
	Component, Version, URL string
}

// Outdated returns those of wanted that are not the version which the node runs.
func Outdated(wanted []Firmware, versions map[string]string) []Firmware {
	var outdated []Firmware
	for _, firmware := range wanted {
		if versions[firmware.Component] != firmware.Version {
			outdated = append(outdated, firmware)
		}
	}
	return outdated
}

// FirmwareVersions returns what Ironic last read from the BMC, by component.
func (c *Client) FirmwareVersions(ctx context.Context, node Node) (map[string]string, error) {
	versions := map[string]string{}
	if node.FirmwareInterface == NoFirmware {
		return versions, nil
	}
	var listed []nodes.FirmwareComponent
	err := retry(ctx, func() (err error) {
		listed, err = nodes.ListFirmware(ctx, c.api, node.UUID).Extract()
		return err
	})
	for _, component := range listed {
		versions[component.Component] = component.CurrentVersion
	}
	return versions, err
}

// UpdateFirmware flashes these. It restarts an instance, and leaves any other node that
// it has flashed manageable.
func (c *Client) UpdateFirmware(ctx context.Context, node Node, outdated []Firmware) (err error) {
	if len(outdated) == 0 {
		return nil
	}
	if !node.IsInUse() {
		if node, err = c.Manage(ctx, node.UUID); err != nil {
			return err
		}
	}
	var settings []map[string]string
	for _, firmware := range outdated {
		settings = append(settings, map[string]string{"component": firmware.Component, "url": firmware.URL})
	}
	step := nodes.CleanStep{Interface: nodes.InterfaceFirmware, Step: "update", Args: map[string]any{"settings": settings}}
	if err := c.runSteps(ctx, node, []nodes.CleanStep{step}); err != nil {
		return fmt.Errorf("the firmware update failed: %w", err)
	}
	versions, err := c.FirmwareVersions(ctx, node)
	if err != nil {
		return err
	}
	for _, firmware := range Outdated(outdated, versions) {
		err = errors.Join(err, fmt.Errorf("after its update, the BMC gives the version of %s as %q, not %q: "+
			"correct `version` or `url`", firmware.Component, versions[firmware.Component], firmware.Version))
	}
	return err
}

// SetSecureBoot turns Secure Boot on or off, for which Ironic may restart the node.
func (c *Client) SetSecureBoot(ctx context.Context, id string, on bool) error {
	body := map[string]any{"target": on}
	if err := c.send(ctx, http.MethodPut, body, nil, "nodes", id, "states", "secure_boot"); err != nil {
		return err
	}
	// Ironic holds the lock from the request until it has read the state back.
	_, err := c.Await(ctx, id, func(node Node) (bool, error) {
		if node.SecureBoot != nil && *node.SecureBoot == on {
			return true, nil
		}
		if !node.isLocked() {
			return false, errors.New("the BMC did not switch Secure Boot")
		}
		return false, nil
	})
	return err
}
