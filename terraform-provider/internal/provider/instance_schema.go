package provider

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/hashicorp/go-uuid"
	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"
	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/validation"

	"terraform-provider-lostwax/internal/ironic"
)

func instanceSchema() map[string]*schema.Schema {
	placement := []string{"node", "resource_class"}
	// The SDK cannot read an unset bool back from the state, and unset is the operator's choice here.
	isBool := validation.StringInSlice([]string{"true", "false"}, false)
	return map[string]*schema.Schema{
		"name": {
			Type: schema.TypeString, Required: true, ValidateFunc: isInstanceName,
			DiffSuppressFunc: wasNotImported,
			Description:      "The instance's name, which is its host name at the first boot.",
		},
		"node": {
			Type: schema.TypeString, Optional: true, ExactlyOneOf: placement, ValidateFunc: isNodeName,
			DiffSuppressFunc: isPlacedNode,
			Description: "The UUID or name of the node to deploy to. Another node migrates a `resident` instance while it " +
				"runs, which takes an operator's rights, and replaces any other. An operator's own migration is not " +
				"undone. Prefer the UUID, which stays when the node is renamed.",
		},
		"resource_class": {
			Type: schema.TypeString, Optional: true, Computed: true, ForceNew: true, ExactlyOneOf: placement,
			ValidateFunc: isResourceClass,
			Description:  "In place of `node`: have Ironic allocate a free node of this class. Another class replaces the instance.",
		},
		"traits": {
			Type: schema.TypeSet, Optional: true, Elem: textElements(isTrait),
			Description: "Traits that the node must have. With `resource_class`, one that the current node lacks replaces the instance.",
		},
		"image": {
			Type: schema.TypeString, Required: true, ForceNew: true, ValidateFunc: check(judgeImage),
			DiffSuppressFunc: func(_, old, wanted string, _ *schema.ResourceData) bool {
				return wanted != "" && unmasked(imageSource(old), imageSource(wanted)) == imageSource(wanted)
			},
			Description: "The `image_source` or name of an image in the image service, a Glance UUID, or an `http://`, " +
				"`https://`, `oci://` or `file://` URL. A change replaces the instance.",
		},
		"image_checksum": {
			Type: schema.TypeString, Optional: true, ForceNew: true, ValidateFunc: isChecksum,
			DiffSuppressFunc: func(key, old, wanted string, d *schema.ResourceData) bool {
				return wasNotImported(key, old, wanted, d) || old != "" && normalChecksum(old) == normalChecksum(wanted)
			},
			Description: "Needed with an `http://` or `https://` image: a digest, `ALGORITHM:DIGEST`, or the URL of a " +
				"checksum file. A change replaces the instance.",
		},
		"root_device": {
			Type: schema.TypeMap, Optional: true, ForceNew: true, Elem: textElements(nil), ValidateFunc: isRootDevice("tran"),
			Description: "Root device hints in place of the node's, which may also have `tran`. A change replaces the instance.",
		},
		"user_data": {
			Type: schema.TypeString, Optional: true, ForceNew: true, Sensitive: true, ValidateFunc: isUserData,
			StateFunc: hashed, DiffSuppressFunc: isImported,
			Description: "Up to 1 MiB of text for cloud-init or Ignition. The state holds only its hash. A change replaces the instance.",
		},
		"ssh_keys": {
			Type: schema.TypeList, Optional: true, ForceNew: true, DiffSuppressFunc: hasSameKeys,
			Elem:        &schema.Schema{Type: schema.TypeString, ValidateFunc: isSSHKey},
			Description: "Public keys for the image's default user. A change replaces the instance.",
		},
		"network_data": {
			Type: schema.TypeString, Optional: true, ForceNew: true, ValidateFunc: isNetworkData,
			DiffSuppressFunc: isSameNetworkData,
			Description: "OpenStack's `network_data.json`, for static addresses. A change replaces the instance, but " +
				"one of MAC addresses alone is ignored if the instance is `resident` or an operator has moved it.",
		},
		"port_ids": {
			Type: schema.TypeList, Optional: true, Elem: textElements(validation.IsUUID),
			DiffSuppressFunc: hasSamePorts,
			Description: "Neutron ports to attach. Those given at creation are in the config drive. A port that is added " +
				"later must be set up in the guest.",
		},
		"policy": {
			Type: schema.TypeString, Optional: true,
			ValidateFunc: validation.StringInSlice([]string{ironic.Vanish, ironic.Resident}, false),
			Description: "Whether the hypervisor is to `vanish` once the disk is whole, or stay `resident`. By default " +
				"the operator chooses. A change to `resident` replaces the instance.",
		},
		"background_copy": {
			Type: schema.TypeString, Optional: true, ValidateFunc: isBool,
			Description: "`false` copies only what the instance reads, and so keeps the hypervisor.",
		},
		"boot_profile": {
			Type: schema.TypeString, Optional: true, ValidateFunc: isBool,
			Description: "`false` fetches nothing ahead of the boot.",
		},
		"moderation": {
			Type: schema.TypeMap, Optional: true, Elem: &schema.Schema{Type: schema.TypeInt}, ValidateFunc: isModeration,
			Description: "How the copy yields to the instance: any of `busy_share_percent`, `guest_io_threshold`, " +
				"`suspend_interval_ms` and `write_interval_ms`.",
		},
		"tables_quota_mb": {
			Type: schema.TypeInt, Optional: true, ForceNew: true, ValidateFunc: validation.IntAtLeast(1),
			Description: "MiB for MariaDB's `ENGINE=LOSTWAX` tables on a board's base server. It takes an operator's rights, and " +
				"a node whose `lostwax_tables_quota_mb` capability is as large. A change replaces the instance: raise a running " +
				"one's quota in its node's `driver_info`.",
		},
		"wait_for": {
			Type: schema.TypeString, Optional: true, DiffSuppressFunc: wasNotImported,
			ValidateFunc: validation.StringInSlice([]string{string(ironic.Active), string(ironic.Copied), string(ironic.BareMetal)}, false),
			Description: "How far an apply waits: until the OS starts (`active`, the default), the disk is whole " +
				"(`copied`), or the hypervisor has left (`bare_metal`). Past `active`, a wait that fails only warns.",
		},
		"power_state": {
			Type: schema.TypeString, Optional: true, Computed: true, ValidateFunc: isPowerState,
			Description: "`on` or `off`. The guest has a minute to shut down. By default the power is left as it is.",
		},

		"current_node":      computed(schema.TypeString, "The UUID of the node that has the instance."),
		"current_node_name": computed(schema.TypeString, "That node's name."),
		"placed_node":       computed(schema.TypeString, "The UUID of the node on which Terraform has last placed or found it. An operator's migration leaves this as it is."),
		"placed_node_name":  computed(schema.TypeString, "The name of `placed_node`."),
		"current_policy":    computed(schema.TypeString, "The policy that holds, whoever has set it."),
		"provision_state":   computed(schema.TypeString, "The node's state in Ironic. One that has lost the instance, such as `deploy failed`, replaces it."),
		"addresses":         computed(schema.TypeList, "The fixed addresses of `port_ids`, and then those of `network_data`."),
		"progress":          computed(schema.TypeFloat, "How much of the disk is filled, in percent."),
		"copy_state":        computed(schema.TypeString, "`starting`, `copying`, `paused`, `leaving`, `done`, `resident` or `failed`. Empty if nothing was streamed."),
		"hypervisor_state":  computed(schema.TypeString, "`preparing`, `loader` or `os`, and then `left`, `stayed` or `resident`."),
		"last_error":        computed(schema.TypeString, "Ironic's account of the node's last failure."),
		"imported": computed(schema.TypeBool, "Whether it came by an import. If so, `image_checksum`, `user_data`, `ssh_keys` "+
			"and `network_data`, which Ironic does not show, are ignored until it is replaced."),
	}
}

func judgeImage(image string) error {
	switch scheme(imageSource(image)) {
	case "http", "https":
		return judgeWebURL(image)
	case "lostwax", "glance", "oci", "file":
		return nil
	}
	if _, err := uuid.ParseUUID(image); err != nil {
		return errors.New("give an image's name, a Glance UUID, or a lostwax://, http://, https://, oci:// or " +
			"file:// URL. A local file needs a lostwax_image")
	}
	return nil
}

// imageSource returns what Ironic takes for an image.
func imageSource(image string) string {
	if _, err := uuid.ParseUUID(image); err != nil && imageName.MatchString(image) {
		return imageScheme + image
	}
	return image
}

func hashed(value any) string {
	if value == "" {
		return ""
	}
	return fmt.Sprintf("%x", sha256.Sum256([]byte(withoutBOM(value.(string)))))
}

func isImported(_, _, _ string, d *schema.ResourceData) bool {
	return d.Id() != "" && d.Get("imported").(bool)
}

// wasNotImported tells whether an import has left the attribute empty.
func wasNotImported(key, old, wanted string, d *schema.ResourceData) bool {
	return old == "" && isImported(key, old, wanted, d)
}

func isSameNetworkData(key, old, wanted string, d *schema.ResourceData) bool {
	before, _ := parseNetworkData(old)
	after, _ := parseNetworkData(wanted)
	if d.Id() != "" && (isResident(d) || hasBeenMoved(d)) {
		// They are often read from the node, whose addresses change while the instance keeps its own.
		forgetMACs(before)
		forgetMACs(after)
	}
	return isImported(key, old, wanted, d) || before != nil && reflect.DeepEqual(before, after)
}

func forgetMACs(networkData object) {
	links, _ := networkData["links"].([]any)
	for _, each := range links {
		link, _ := each.(object)
		delete(link, "ethernet_mac_address")
		delete(link, "vlan_mac_address")
	}
}

func hasSameKeys(key, old, wanted string, d *schema.ResourceData) bool {
	return isImported(key, old, wanted, d) || hasSameItems(d, "ssh_keys", sshKey)
}

func hasSamePorts(_, _, _ string, d *schema.ResourceData) bool {
	return hasSameItems(d, "port_ids", strings.ToLower)
}

// hasSameItems tells whether a list has changed in no more than order and spelling.
func hasSameItems(d *schema.ResourceData, key string, normal func(string) string) bool {
	config := configured(d, key)
	if d.Id() == "" || config.IsNull() || !config.IsWhollyKnown() {
		return false
	}
	sorted := func(list any) []string {
		items := texts(list)
		for at, item := range items {
			items[at] = normal(item)
		}
		return slices.Sorted(slices.Values(items))
	}
	old, wanted := d.GetChange(key)
	return config.LengthInt() == len(texts(old)) && slices.Equal(sorted(old), sorted(wanted))
}
