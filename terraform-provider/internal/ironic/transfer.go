package ironic

import (
	"context"
	"encoding/json"
	"slices"

	"terraform-provider-lostwax/internal/remote"
)

// The keys that a migration writes in a node's properties and driver_info.
const (
	TransferKey     = "lostwax_transfer"
	MigrationTarget = "lostwax_migration_target"
)

// Transfer is what the driver publishes of a node's latest migration, checkpoint or snapshot.
type Transfer struct {
	ID       string  `json:"id"`
	Role     string  `json:"role"`
	Peer     string  `json:"peer"`
	Instance string  `json:"instance_uuid"`
	State    string  `json:"state"`
	Percent  float64 `json:"percent"`
	Error    string  `json:"error"`
}

// Transfer reads properties/lostwax_transfer. It is empty if the node has had none.
func (n Node) Transfer() Transfer {
	var transfer Transfer
	if text, err := json.Marshal(n.Properties[TransferKey]); err != nil || json.Unmarshal(text, &transfer) != nil {
		return Transfer{}
	}
	return transfer
}

// IsMoving tells whether the node takes part in a transfer of the instance that has not ended.
func (i Instance) IsMoving(node Node) bool {
	transfer := node.Transfer()
	return node.isDeployed() && transfer.Instance == i.ID &&
		slices.Contains([]string{"preparing", "copying", "handing_over"}, transfer.State)
}

// hasLeft tells whether the instance has migrated away from the node, or is being handed over.
func (i Instance) hasLeft(node Node) bool {
	transfer := node.Transfer()
	return node.InstanceUUID != i.ID && transfer.Instance == i.ID && transfer.Role == "source" &&
		(transfer.State == "handing_over" || transfer.State == "done")
}

// inHandOver looks for an instance that Ironic finds on no node. It leaves the source before it
// shows on the destination, and must not be taken for lost in between.
func (c *Client) inHandOver(ctx context.Context, i Instance) (Node, error) {
	all, err := c.Nodes(ctx, nil)
	for _, node := range all {
		if node.InstanceUUID == i.ID || i.IsMoving(node) {
			return node, nil
		}
	}
	return Node{}, err
}

// Settle is Locate, once any transfer of the instance has ended. It reports that transfer's progress.
func (c *Client) Settle(ctx context.Context, i Instance, report func(Transfer)) (node Node, exists bool, err error) {
	err = remote.Poll(ctx, func() (_ bool, err error) {
		if node, exists, err = c.Locate(ctx, i); err != nil || !i.IsMoving(node) {
			return true, err
		}
		report(node.Transfer())
		return false, nil
	})
	return node, exists, node.Explain(err)
}
