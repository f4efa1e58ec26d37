package provider

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"
	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/validation"

	"terraform-provider-lostwax/internal/ironic"
)

const (
	boardHardware = "lostwax-board"
	fakeHardware  = "fake-hardware"
)

var (
	// Each argument of the bmc block is the key of driver_info with "redfish_" before it.
	bmcArguments       = []string{"address", "system_id", "username", "password", "auth_type", "verify_ca"}
	reservedProperties = []string{"lostwax_status", ironic.TransferKey, "root_device"}
	// Inspection sets these, so they stay unless the configuration has named them.
	inspectedTraits = []string{"CUSTOM_LOSTWAX", "CUSTOM_LOSTWAX_SLEEPS"}
)

func isReservedInfo(key string) bool {
	argument, isRedfish := strings.CutPrefix(key, "redfish_")
	return key == ironic.ManagementMAC || key == ironic.MigrationTarget || isRedfish && slices.Contains(bmcArguments, argument)
}

func nodeSchema() map[string]*schema.Schema {
	attributes := nodeFacts()
	maps.Copy(attributes, map[string]*schema.Schema{
		"name": {Type: schema.TypeString, Required: true, ValidateFunc: isNodeName, Description: "The node's name."},
		"driver": {
			Type: schema.TypeString, Optional: true, Default: "lostwax", ValidateFunc: validation.StringIsNotWhiteSpace,
			Description: "Its hardware type, by default `lostwax`. A change resets the interfaces that are not named.",
		},
		"bmc": {
			Type: schema.TypeList, Optional: true, MaxItems: 1, Elem: bmcBlock(),
			Description: "Its Redfish BMC. Only `fake-hardware` needs none.",
		},
		"port": {
			Type: schema.TypeList, Required: true, Elem: portBlock(), DiffSuppressFunc: hasSameCabling,
			Description: "Its NICs, in any order. Those of a node with an instance change only in maintenance. A NIC " +
				"keeps its `mac` here when a migration gives it another.",
		},
		"resource_class": {
			Type: schema.TypeString, Optional: true, Default: "baremetal", ValidateFunc: isResourceClass,
			Description: "The class that it is allocated by, by default `baremetal`.",
		},
		"traits": {
			Type: schema.TypeSet, Optional: true, MaxItems: 50, Elem: textElements(isTrait),
			Description: "Its traits. The two that inspection sets are left alone.",
		},
		"root_device": {
			Type: schema.TypeMap, Optional: true, Elem: textElements(nil), ValidateFunc: isRootDevice(),
			Description: "Hints that choose the disk to deploy to, with Ironic's operators: `" +
				strings.Join(sharedHints, "`, `") + "`.",
		},
		"driver_info": {
			Type: schema.TypeMap, Optional: true, Sensitive: true, Elem: textElements(nil),
			ValidateFunc: checkEntries(func(key, _ string) error {
				if isReservedInfo(key) {
					return fmt.Errorf("%s comes from the bmc or port block", key)
				}
				return nil
			}),
			Description: "The rest of Ironic's `driver_info`, such as `deploy_iso` and `lostwax_address`.",
		},
		"properties": {
			Type: schema.TypeMap, Optional: true, Computed: true, Elem: textElements(nil),
			ValidateFunc: checkEntries(func(key, _ string) error {
				if slices.Contains(reservedProperties, key) {
					return fmt.Errorf("%s cannot be set here", key)
				}
				return nil
			}),
			Description: "Its properties, such as `cpus` and `memory_mb`. Those that are not named stay as they are.",
		},
		"interfaces": {
			Type: schema.TypeMap, Optional: true, Computed: true, Elem: textElements(nil),
			ValidateFunc: checkEntries(func(kind, _ string) error {
				return oneOf(kind, slices.Sorted(maps.Keys(ironic.Node{}.Interfaces())))
			}),
			Description: "Its interfaces by kind, such as `network = \"lostwax-flat\"`. Those that are not named stay as they are.",
		},
		"firmware": {
			Type: schema.TypeList, Optional: true, Elem: firmwareBlock(), DiffSuppressFunc: isFirmwareAsFound,
			Description: "Wanted firmware. A component with another version, or none on record, is flashed by Redfish, for which Ironic " +
				"boots its agent if the node has no instance.",
		},
		"firmware_versions": computed(schema.TypeMap, "The version of each component, as Ironic last read it."),
		"allow_restart": {
			Type: schema.TypeBool, Optional: true,
			// It is read from the configuration, and an import cannot know it.
			DiffSuppressFunc: func(_, old, _ string, d *schema.ResourceData) bool { return old == "" && d.Id() != "" },
			Description:      "Whether a change of `firmware` or `secure_boot` may cut the power of a running instance.",
		},
		"available": {
			Type: schema.TypeBool, Optional: true, Default: true,
			Description: "Whether the node takes instances, as it does by default. `false` keeps it `manageable`.",
		},
	})
	for key, description := range map[string]string{
		"owner":              "The id of the project that owns it.",
		"lessee":             "The id of the project that leases it.",
		"secure_boot":        "Whether Secure Boot is on.",
		"power_state":        "`on` or `off`, while it has no instance.",
		"maintenance":        "Whether it is in maintenance.",
		"maintenance_reason": "Why it is.",
	} {
		attributes[key].Optional = true
		attributes[key].Description = description + " By default this is left as it is."
	}
	attributes["maintenance_reason"].RequiredWith = []string{"maintenance"}
	attributes["maintenance_reason"].DiffSuppressFunc = func(_, _, _ string, d *schema.ResourceData) bool {
		isOn, isSet := configuredBool(d, "maintenance")
		return isSet && !isOn
	}
	attributes["power_state"].ValidateFunc = isPowerState
	attributes["power_state"].DiffSuppressFunc = func(_, _, _ string, d *schema.ResourceData) bool { return hasInstance(d) }
	return attributes
}

func bmcBlock() *schema.Resource {
	return &schema.Resource{Schema: map[string]*schema.Schema{
		"address": {
			Type: schema.TypeString, Required: true, ValidateFunc: validation.StringIsNotWhiteSpace,
			Description: "Its URL, or its host for `https`.",
		},
		"system_id": {
			Type: schema.TypeString, Optional: true,
			Description: "The system's path, such as `/redfish/v1/Systems/1`. Needed if the BMC has several.",
		},
		"username": {Type: schema.TypeString, Optional: true, Description: "Its user."},
		"password": {
			Type: schema.TypeString, Optional: true, Sensitive: true, ConflictsWith: []string{"bmc.0.password_wo"},
			Description: "The user's password. It is kept in the state, and sent once more after an import.",
		},
		"password_wo": {
			Type: schema.TypeString, Optional: true, Sensitive: true, WriteOnly: true,
			Description: "The same, but never in a plan or the state. Needs Terraform or OpenTofu 1.11.",
		},
		"password_version": {
			Type: schema.TypeInt, Optional: true,
			Description: "Change this to send `password_wo` again.",
		},
		"auth_type": {
			Type: schema.TypeString, Optional: true,
			ValidateFunc: validation.StringInSlice([]string{"auto", "basic", "session"}, false),
			Description:  "`auto`, `basic` or `session`.",
		},
		"verify_ca": {
			Type: schema.TypeString, Optional: true,
			Description: "`false`, or the path of a CA bundle on the conductors.",
		},
	}}
}

func portBlock() *schema.Resource {
	return &schema.Resource{Schema: map[string]*schema.Schema{
		"mac": {Type: schema.TypeString, Required: true, ValidateFunc: isMAC, Description: "The NIC's address."},
		"management": {
			Type: schema.TypeBool, Optional: true,
			Description: "Marks the one NIC that the hypervisor takes, and that boots from the network. The instance " +
				"does not see it until the hypervisor has left. A `lostwax-board` node has none.",
		},
		"physical_network": {Type: schema.TypeString, Optional: true, Description: "Neutron's name for the network that it is cabled to."},
		"switch_id":        {Type: schema.TypeString, Optional: true, Description: "Its switch's MAC address or datapath id."},
		"switch_port":      {Type: schema.TypeString, Optional: true, Description: "Its port on that switch."},
		"switch_name":      {Type: schema.TypeString, Optional: true, Description: "That switch's name, for Neutron's driver."},
	}}
}

func firmwareBlock() *schema.Resource {
	return &schema.Resource{Schema: map[string]*schema.Schema{
		"component": {
			Type: schema.TypeString, Required: true, ValidateFunc: validation.StringIsNotWhiteSpace,
			Description: "`bios`, `bmc`, or another key of `firmware_versions`.",
		},
		"version": {
			Type: schema.TypeString, Required: true, ValidateFunc: validation.StringIsNotWhiteSpace,
			Description: "The version, exactly as the BMC gives it once the image is flashed.",
		},
		"url": {
			Type: schema.TypeString, Required: true,
			ValidateFunc: validation.IsURLWithScheme([]string{"http", "https", "swift"}),
			Description:  "The image, where the BMC can fetch it.",
		},
	}}
}
