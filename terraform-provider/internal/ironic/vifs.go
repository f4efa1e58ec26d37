package ironic

import (
	"context"
	"fmt"
	"net/url"
	"slices"

	"github.com/gophercloud/gophercloud/v2/openstack/baremetal/v1/nodes"

	"terraform-provider-lostwax/internal/remote"
)

// VIFs lists the Neutron ports that are attached to a node.
func (c *Client) VIFs(ctx context.Context, node Node) ([]string, error) {
	if node.NetworkInterface == "noop" {
		return nil, nil
	}
	var listed []nodes.VIF
	err := retry(ctx, func() (err error) {
		listed, err = nodes.ListVirtualInterfaces(ctx, c.api, node.UUID).Extract()
		return err
	})
	var ids []string
	for _, vif := range listed {
		ids = append(ids, vif.ID)
	}
	return ids, err
}

// SetVIFs attaches these Neutron ports in their order, and detaches any other.
func (c *Client) SetVIFs(ctx context.Context, id string, wanted []string) error {
	node, err := c.Node(ctx, id)
	if err != nil {
		return err
	}
	if node.NetworkInterface == "noop" && len(wanted) > 0 {
		return fmt.Errorf("the node %s has the network interface noop, which takes no Neutron ports: "+
			"use `network_data`", node.Label())
	}
	attached, err := c.VIFs(ctx, node)
	if err != nil {
		return err
	}
	for _, port := range attached {
		if slices.Contains(wanted, port) {
			continue
		}
		if err := retry(ctx, func() error { return nodes.DetachVirtualInterface(ctx, c.api, id, port).ExtractErr() }); err != nil {
			return fmt.Errorf("cannot detach the port %s: %w", port, err)
		}
	}
	for _, port := range wanted {
		if slices.Contains(attached, port) {
			continue
		}
		request := nodes.VirtualInterfaceOpts{ID: port}
		if err := retry(ctx, func() error { return nodes.AttachVirtualInterface(ctx, c.api, id, request).ExtractErr() }); err != nil {
			return fmt.Errorf("cannot attach the port %s: %w", port, err)
		}
	}
	return nil
}

// Addresses returns the fixed addresses of Neutron ports, in the ports' order, by one request.
func (c *Client) Addresses(ctx context.Context, ports []string) ([]string, error) {
	if c.network == nil || len(ports) == 0 {
		return nil, nil
	}
	var answer struct {
		Ports []struct {
			ID       string `json:"id"`
			FixedIPs []struct {
				Address string `json:"ip_address"`
			} `json:"fixed_ips"`
		} `json:"ports"`
	}
	query := url.Values{"id": ports, "fields": {"id", "fixed_ips"}}
	err := remote.Retry(ctx, func() error {
		_, err := c.network.Get(ctx, c.network.ServiceURL("ports")+"?"+query.Encode(), &answer, nil)
		return translate("Neutron", err)
	})
	var addresses []string
	for _, id := range ports {
		for _, port := range answer.Ports {
			for _, fixed := range port.FixedIPs {
				if port.ID == id {
					addresses = append(addresses, fixed.Address)
				}
			}
		}
	}
	return addresses, err
}
