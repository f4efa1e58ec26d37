package provider

import (
	"context"
	"net/url"
	"slices"
	"strings"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"terraform-provider-lostwax/internal/ironic"
)

// nodeFacts is the schema of what nodeValues gives.
func nodeFacts() map[string]*schema.Schema {
	return map[string]*schema.Schema{
		"name":               computed(schema.TypeString, "The node's name."),
		"driver":             computed(schema.TypeString, "Its hardware type."),
		"resource_class":     computed(schema.TypeString, "The class that it is allocated by."),
		"traits":             computed(schema.TypeSet, "Its traits."),
		"properties":         computed(schema.TypeMap, "Its properties, such as `cpus` and `memory_mb`."),
		"owner":              computed(schema.TypeString, "The id of the project that owns it."),
		"lessee":             computed(schema.TypeString, "The id of the project that leases it."),
		"provision_state":    computed(schema.TypeString, "Its state in Ironic, such as `available` or `active`."),
		"power_state":        computed(schema.TypeString, "`on` or `off`."),
		"secure_boot":        computed(schema.TypeBool, "Whether Secure Boot is on."),
		"maintenance":        computed(schema.TypeBool, "Whether it is in maintenance."),
		"maintenance_reason": computed(schema.TypeString, "Why it is."),
		"instance_id":        computed(schema.TypeString, "The id of its instance, if it has one."),
		"last_error":         computed(schema.TypeString, "Ironic's account of its last failure."),
	}
}

func nodeValues(node ironic.Node) object {
	properties := asTexts(node.Properties)
	for _, key := range reservedProperties {
		delete(properties, key)
	}
	return object{
		"name":               node.Name,
		"driver":             node.Driver,
		"resource_class":     node.ResourceClass,
		"traits":             node.Traits,
		"properties":         properties,
		"owner":              node.Owner,
		"lessee":             node.Lessee,
		"provision_state":    node.ProvisionState,
		"power_state":        node.Power(),
		"secure_boot":        node.HasSecureBoot(),
		"maintenance":        node.Maintenance,
		"maintenance_reason": node.MaintenanceReason,
		"instance_id":        node.InstanceUUID,
		"last_error":         node.LastError,
	}
}

func nodeDataSource() *schema.Resource {
	attributes := nodeFacts()
	attributes["name"] = &schema.Schema{
		Type: schema.TypeString, Required: true, ValidateFunc: isNodeName,
		Description: "The node's name or UUID.",
	}
	attributes["management_mac"] = computed(schema.TypeString, "The address of the hypervisor's NIC.")
	attributes["tenant_macs"] = computed(schema.TypeList, "The addresses of the other NICs, sorted, as `network_data` needs them.")
	return &schema.Resource{
		Description: "A node that you may see.",
		Schema:      attributes,
		Timeouts:    readTimeouts(),
		ReadContext: withIronic("Cannot read the node", readNodeData),
	}
}

func readNodeData(ctx context.Context, d *schema.ResourceData, client *ironic.Client) error {
	node, err := client.Node(ctx, text(d, "name"))
	if err != nil {
		return err
	}
	ports, err := client.Ports(ctx, node)
	if err != nil {
		return err
	}
	facts := nodeValues(node)
	var tenant []string
	for _, port := range ports {
		if port.Management {
			facts["management_mac"] = port.MAC
		} else {
			tenant = append(tenant, port.MAC)
		}
	}
	facts["tenant_macs"] = tenant
	delete(facts, "name")
	d.SetId(node.UUID)
	return setAll(d, facts)
}

func nodesDataSource() *schema.Resource {
	element := nodeFacts()
	element["id"] = computed(schema.TypeString, "The node's UUID.")
	return &schema.Resource{
		Description: "The nodes that you may see, and that match every argument.",
		Schema: map[string]*schema.Schema{
			"resource_class":  {Type: schema.TypeString, Optional: true, Description: "Only those of this class."},
			"provision_state": {Type: schema.TypeString, Optional: true, Description: "Only those in this state, such as `available`."},
			"driver":          {Type: schema.TypeString, Optional: true, Description: "Only those of this hardware type."},
			"traits": {
				Type: schema.TypeSet, Optional: true, Elem: textElements(isTrait),
				Description: "Only those that have all of these.",
			},
			"nodes": {
				Type: schema.TypeList, Computed: true, Elem: &schema.Resource{Schema: element},
				Description: "The nodes by name, with the attributes of the data source `lostwax_node` but for its addresses.",
			},
		},
		Timeouts:    readTimeouts(),
		ReadContext: withIronic("Cannot list the nodes", readNodesData),
	}
}

func readNodesData(ctx context.Context, d *schema.ResourceData, client *ironic.Client) error {
	filter := url.Values{}
	for _, key := range []string{"resource_class", "provision_state", "driver"} {
		if value := text(d, key); value != "" {
			filter.Set(key, value)
		}
	}
	nodes, err := client.Nodes(ctx, filter)
	if err != nil {
		return err
	}
	slices.SortFunc(nodes, func(a, b ironic.Node) int { return strings.Compare(a.Label(), b.Label()) })
	wanted := ironic.Placement{Traits: texts(d.Get("traits"))}
	var listed []object
	for _, node := range nodes {
		if wanted.Admits(node) {
			facts := nodeValues(node)
			facts["id"] = node.UUID
			listed = append(listed, facts)
		}
	}
	d.SetId("nodes")
	return d.Set("nodes", listed)
}
