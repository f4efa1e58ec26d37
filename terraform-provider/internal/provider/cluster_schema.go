package provider

import (
	"regexp"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"
	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/validation"

	"terraform-provider-lostwax/internal/ironic"
)

// With a rank behind it, the name must still be a host name.
var isClusterName = validation.StringMatch(regexp.MustCompile(`^[a-z][a-z0-9-]{0,49}$`),
	"use up to 50 small letters, digits and -, beginning with a letter")

func clusterSchema() map[string]*schema.Schema {
	// These are an instance's, but all can be read back, and none changes in place.
	shared := instanceSchema()
	image, checksum, keys, userData := shared["image"], shared["image_checksum"], shared["ssh_keys"], shared["user_data"]
	image.Description = "As for `lostwax_instance`. A change of this or of any other argument but `size` replaces the cluster."
	checksum.Description = "Needed with an `http://` or `https://` image: a digest, `ALGORITHM:DIGEST`, or the URL of a checksum file."
	checksum.DiffSuppressFunc = func(_, old, wanted string, _ *schema.ResourceData) bool {
		return old != "" && normalChecksum(old) == normalChecksum(wanted)
	}
	keys.Description = "Public keys for the image's default user."
	keys.DiffSuppressFunc = func(_, _, _ string, d *schema.ResourceData) bool { return hasSameItems(d, "ssh_keys", sshKey) }
	userData.Description = "Up to 1 MiB of text for cloud-init or Ignition, the same for all members. The state holds only its hash."
	userData.DiffSuppressFunc = func(key, _, hash string, d *schema.ResourceData) bool {
		return d.Id() != "" && configured(d, key).IsKnown() && stored(d, "user_data_digest") == ironic.UserDataDigest(d.Id(), hash)
	}

	return map[string]*schema.Schema{
		"image": image, "image_checksum": checksum, "ssh_keys": keys, "user_data": userData,
		"name": {
			Type: schema.TypeString, Required: true, ForceNew: true, ValidateFunc: isClusterName,
			Description: "The cluster's name in its project. The members' host names are `NAME-RANK`.",
		},
		"size": {
			Type: schema.TypeInt, Required: true, ValidateFunc: validation.IntBetween(1, ironic.MaxMembers),
			Description: "How many members it has. A change adds or removes the highest ranks while the others run.",
		},
		"resource_class": {
			Type: schema.TypeString, Required: true, ForceNew: true, ValidateFunc: isResourceClass,
			Description: "The class from which Ironic allocates the nodes.",
		},
		"traits": {
			Type: schema.TypeSet, Optional: true, ForceNew: true, Elem: textElements(isTrait),
			Description: "Traits that the nodes must have.",
		},
		"subnet": {
			Type: schema.TypeString, Required: true, ForceNew: true, ValidateFunc: validation.IsCIDRNetwork(1, 128),
			Description: "The members' network, such as `192.0.2.0/24`. Each gets the address there that the operator has given its node's port.",
		},
		"gateway": {
			Type: schema.TypeString, Optional: true, ForceNew: true, ValidateFunc: validation.IsIPAddress,
			Description: "The members' default route. A fence passes only what the operator allows.",
		},
		"fence": {
			Type: schema.TypeBool, Optional: true, ForceNew: true, Default: true,
			Description: "Whether members reach only each other and the networks that the operator allows. Defaults to `true`.",
		},
		"policy": {
			Type: schema.TypeString, Optional: true, ForceNew: true, ValidateFunc: shared["policy"].ValidateFunc,
			Description: "Without a fence: whether the hypervisors are to `vanish` or stay `resident`. By default the operator chooses.",
		},

		"state": computed(schema.TypeString, "`ready`, `degraded` if a member is lost, or `unfinished` if a change has not "+
			"ended. The next apply mends either."),
		"user_data_digest": computed(schema.TypeString, "By this, an imported cluster's `user_data` is known to be the same."),
		"members": {
			Type: schema.TypeList, Computed: true, Description: "The members, by rank.",
			Elem: &schema.Resource{Schema: map[string]*schema.Schema{
				"rank":      computed(schema.TypeInt, "From 0."),
				"name":      computed(schema.TypeString, "The host name."),
				"address":   computed(schema.TypeString, "The address in `subnet`."),
				"instance":  computed(schema.TypeString, "The instance's UUID."),
				"node":      computed(schema.TypeString, "The UUID of the node that has it now."),
				"node_name": computed(schema.TypeString, "That node's name."),
			}},
		},
	}
}
