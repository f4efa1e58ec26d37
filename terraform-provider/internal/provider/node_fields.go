package provider

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/go-cty/cty"
	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"terraform-provider-lostwax/internal/ironic"
)

// nodeChanges returns the fields that differ from the state, which for a new node is all of them.
func nodeChanges(d *schema.ResourceData) ironic.Changes {
	changes := ironic.Changes{}
	for _, field := range []string{"name", "driver", "resource_class", "owner", "lessee"} {
		if d.HasChange(field) {
			changes[field] = ironic.OrNil(text(d, field))
		}
	}
	if d.HasChange("root_device") {
		changes[ironic.Key("properties", "root_device")] = nil
		if hints := d.Get("root_device").(object); len(hints) > 0 {
			changes[ironic.Key("properties", "root_device")] = hints
		}
	}
	for key, value := range changedEntries(d, "properties") {
		changes[ironic.Key("properties", key)] = value
	}
	for kind, name := range interfaceChanges(d) {
		changes[kind+"_interface"] = name
	}
	for key, value := range driverInfoChanges(d) {
		changes[ironic.Key("driver_info", key)] = value
	}
	return changes
}

func interfaceChanges(d *schema.ResourceData) object {
	changes, named := changedEntries(d, "interfaces"), configuredEntries(d, "interfaces")
	if d.HasChange("driver") {
		changes = named
	}
	old, _ := d.GetChange("interfaces")
	if len(firmwareOf(d)) > 0 && named["firmware"] == nil && (d.HasChange("driver") || old.(object)["firmware"] == ironic.NoFirmware) {
		changes["firmware"] = "redfish"
	}
	return changes
}

func driverInfoChanges(d *schema.ResourceData) object {
	oldInfo, newInfo := d.GetChange("driver_info")
	oldBMC, newBMC := d.GetChange("bmc")
	old, changes := driverInfoOf(oldInfo, oldBMC), object{}
	wanted := driverInfoOf(newInfo, newBMC)
	for key := range old {
		changes[key] = nil
	}
	maps.Copy(changes, wanted)
	maps.DeleteFunc(changes, func(key string, value any) bool { return old[key] == value })

	for _, bmc := range configuredBlocks(d, "bmc") {
		if password := bmc.GetAttr("password_wo"); isKnownValue(password) && d.HasChange("bmc") {
			changes["redfish_password"] = password.AsString()
		}
	}
	return changes
}

func driverInfoOf(rest, bmc any) object {
	info := maps.Clone(rest.(object))
	for _, block := range blocks(bmc) {
		for _, argument := range bmcArguments {
			if block[argument] != "" {
				info["redfish_"+argument] = block[argument]
			}
		}
	}
	return info
}

func configuredBlocks(d values, key string) []cty.Value {
	if list := configured(d, key); isKnownValue(list) {
		return list.AsValueSlice()
	}
	return nil
}

func configuredEntries(d values, key string) object {
	entries := object{}
	if all := configured(d, key); isKnownValue(all) {
		for name, value := range all.AsValueMap() {
			if isKnownValue(value) {
				entries[name] = value.AsString()
			}
		}
	}
	return entries
}

func changedEntries(d values, key string) object {
	old, _ := d.GetChange(key)
	entries := configuredEntries(d, key)
	maps.DeleteFunc(entries, func(name string, value any) bool { return old.(object)[name] == value })
	return entries
}

// firmwareOf needs the blocks to be known.
func firmwareOf(d values) []ironic.Firmware {
	var wanted []ironic.Firmware
	for _, block := range configuredBlocks(d, "firmware") {
		wanted = append(wanted, ironic.Firmware{
			Component: block.GetAttr("component").AsString(),
			Version:   block.GetAttr("version").AsString(),
			URL:       block.GetAttr("url").AsString(),
		})
	}
	return wanted
}

// portsOf returns port blocks as Ironic spells them, sorted by address.
func portsOf(list any) []ironic.Port {
	var ports []ironic.Port
	for _, block := range blocks(list) {
		switchID := ironic.Text(block, "switch_id")
		ports = append(ports, ironic.Port{
			MAC:             ironic.NormalMAC(ironic.Text(block, "mac")),
			Management:      block["management"] == true,
			PhysicalNetwork: ironic.Text(block, "physical_network"),
			SwitchID:        cmp.Or(ironic.NormalMAC(switchID), strings.ToLower(switchID)),
			PortID:          ironic.Text(block, "switch_port"),
			SwitchInfo:      ironic.Text(block, "switch_name"),
		})
	}
	slices.SortFunc(ports, func(a, b ironic.Port) int { return strings.Compare(a.MAC, b.MAC) })
	return ports
}

// portValues keeps the order of the blocks that are known.
func portValues(d values, ports []ironic.Port) []object {
	var known []string
	for _, block := range blocks(d.Get("port")) {
		known = append(known, ironic.NormalMAC(ironic.Text(block, "mac")))
	}
	slices.SortStableFunc(ports, func(a, b ironic.Port) int { return rank(known, a.MAC) - rank(known, b.MAC) })
	var listed []object
	for _, port := range ports {
		listed = append(listed, object{
			"mac": port.MAC, "management": port.Management, "physical_network": port.PhysicalNetwork,
			"switch_id": port.SwitchID, "switch_port": port.PortID, "switch_name": port.SwitchInfo,
		})
	}
	return listed
}

// driverInfoValues splits driver_info into the bmc block and the rest.
func driverInfoValues(d values, node ironic.Node) (bmc []object, rest object) {
	info, known := asTexts(node.DriverInfo), d.Get("driver_info").(object)
	if info["redfish_address"] != nil {
		block := object{"password_version": d.Get("bmc.0.password_version")}
		for _, argument := range bmcArguments {
			block[argument] = asText(info["redfish_"+argument])
		}
		if block["password"] != "" {
			// Ironic may show it, but one that came by password_wo must stay out of the state.
			block["password"] = d.Get("bmc.0.password")
		}
		bmc = []object{block}
	}
	rest = object{}
	for key, value := range info {
		if !isReservedInfo(key) {
			rest[key] = unmasked(asText(value), known[key])
		}
	}
	return bmc, rest
}

// withoutInspected drops the traits that inspection sets, unless they are among those named.
func withoutInspected(traits, named []string) []string {
	return slices.DeleteFunc(slices.Clone(traits), func(trait string) bool {
		return slices.Contains(inspectedTraits, trait) && !slices.Contains(named, trait)
	})
}
