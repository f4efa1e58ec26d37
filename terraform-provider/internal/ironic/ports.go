package ironic

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/baremetal/v1/nodes"
	"github.com/gophercloud/gophercloud/v2/openstack/baremetal/v1/ports"
)

// ManagementMAC is the key of driver_info that names the hypervisor's NIC.
const ManagementMAC = "lostwax_management_mac"

// Port is one of a node's NICs, and where its cable ends.
type Port struct {
	// MAC is in the form that NormalMAC gives.
	MAC                          string
	Management                   bool
	PhysicalNetwork              string
	SwitchID, PortID, SwitchInfo string
}

// NormalMAC returns an address in lower case and with colons, or nothing if it is not one.
func NormalMAC(text string) string {
	address, err := net.ParseMAC(strings.TrimSpace(text))
	if err != nil || len(address) != 6 {
		return ""
	}
	return address.String()
}

func (p Port) link() map[string]any {
	link := map[string]any{"switch_id": p.SwitchID, "port_id": p.PortID, "switch_info": p.SwitchInfo}
	maps.DeleteFunc(link, func(_ string, value any) bool { return value == "" })
	return link
}

// Text returns a string of one of Ironic's dictionaries, or nothing.
func Text(dictionary map[string]any, key string) string {
	text, _ := dictionary[key].(string)
	return text
}

func portOf(record ports.Port, node Node) Port {
	port := Port{
		MAC:             record.Address,
		Management:      record.PXEEnabled,
		PhysicalNetwork: record.PhysicalNetwork,
		SwitchID:        Text(record.LocalLinkConnection, "switch_id"),
		PortID:          Text(record.LocalLinkConnection, "port_id"),
		SwitchInfo:      Text(record.LocalLinkConnection, "switch_info"),
	}
	if chosen := NormalMAC(Text(node.DriverInfo, ManagementMAC)); chosen != "" {
		port.Management = chosen == port.MAC
	}
	return port
}

func (c *Client) portRecords(ctx context.Context, node Node) ([]ports.Port, error) {
	return list[ports.Port](ctx, c, "ports", "ports/detail", url.Values{"node_uuid": {node.UUID}})
}

// Ports lists a node's ports by address.
func (c *Client) Ports(ctx context.Context, node Node) ([]Port, error) {
	records, err := c.portRecords(ctx, node)
	return portsOf(records, node), err
}

func portsOf(records []ports.Port, node Node) []Port {
	var found []Port
	for _, record := range records {
		found = append(found, portOf(record, node))
	}
	slices.SortFunc(found, func(a, b Port) int { return strings.Compare(a.MAC, b.MAC) })
	return found
}

const recabling = "Terraform is changing its ports"

// IsLeftInMaintenance tells whether a SetPorts was cut off.
func (n Node) IsLeftInMaintenance() bool {
	return n.Maintenance && n.MaintenanceReason == recabling
}

// SetPorts makes these the node's ports, and keeps what else is known of those that stay. Of the
// known ones, any that a migration has given another address keeps that.
func (c *Client) SetPorts(ctx context.Context, id string, known, wanted []Port) (err error) {
	node, err := c.Node(ctx, id)
	if err != nil {
		return err
	}
	// Ironic lets the cabling of an available node change only in maintenance. The other way, through
	// `manageable`, would clean the node again.
	if node.State() == nodes.Available && !node.IsInUse() && !node.Maintenance {
		defer func() {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
			defer cancel()
			err = errors.Join(err, c.SetMaintenance(ctx, id, false, ""))
		}()
		if err := c.SetMaintenance(ctx, id, true, recabling); err != nil {
			return err
		}
	} else if node.IsInUse() && !node.Maintenance {
		return errors.New("the ports of a node with an instance change only with `maintenance = true`")
	}

	records, err := c.portRecords(ctx, node)
	if err != nil {
		return err
	}
	wanted = withSwaps(wanted, swaps(node, known, portsOf(records, node)))
	// A port that is refused must not cost the node the one that it was to replace.
	for _, port := range wanted {
		if at := slices.IndexFunc(records, func(r ports.Port) bool { return r.Address == port.MAC }); at >= 0 {
			err = c.changePort(ctx, records[at], port, node)
			records = slices.Delete(records, at, at+1)
		} else {
			err = c.createPort(ctx, port, node)
		}
		if err != nil {
			return fmt.Errorf("port %s: %w", port.MAC, err)
		}
		if port.Management {
			if err := c.Change(ctx, id, Changes{Key("driver_info", ManagementMAC): port.MAC}); err != nil {
				return err
			}
		}
	}
	for _, record := range records {
		if err := ignoreMissing(c.send(ctx, http.MethodDelete, nil, nil, "ports", record.UUID)); err != nil {
			return fmt.Errorf("port %s: %w", record.Address, err)
		}
	}
	return nil
}

func (c *Client) createPort(ctx context.Context, port Port, node Node) error {
	return retry(ctx, func() error {
		return ports.Create(ctx, c.api, ports.CreateOpts{
			NodeUUID:            node.UUID,
			Address:             port.MAC,
			PXEEnabled:          &port.Management,
			PhysicalNetwork:     port.PhysicalNetwork,
			LocalLinkConnection: port.link(),
		}).Err
	})
}

func (c *Client) changePort(ctx context.Context, record ports.Port, port Port, node Node) error {
	old := portOf(record, node)
	if old == port {
		return nil
	}
	changes := Changes{"pxe_enabled": port.Management, "physical_network": OrNil(port.PhysicalNetwork)}
	if !maps.Equal(old.link(), port.link()) {
		changes["local_link_connection"] = port.link()
	}
	return c.send(ctx, http.MethodPatch, changes.patch(), nil, "ports", record.UUID)
}

// OrNil turns an empty value into the nil that removes it in Changes.
func OrNil[T comparable](value T) any {
	if value == *new(T) {
		return nil
	}
	return value
}
