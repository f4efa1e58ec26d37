package ironic

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/baremetal/v1/nodes"
	"github.com/hashicorp/go-uuid"

	"terraform-provider-lostwax/internal/remote"
)

// unfinished, in a node's extra, lets the next apply take up a node that a killed one left.
const unfinished = "terraform_unfinished"

// Enrol creates a node, or takes up an unfinished one of that name and BMC. The node exists, or
// may, whenever the UUID is not empty. It stays unfinished until FinishEnrolment.
func (c *Client) Enrol(ctx context.Context, fields Changes) (string, error) {
	body := map[string]any{}
	for path, value := range fields {
		if field, key, isKey := strings.Cut(path, "/"); value != nil && !isKey {
			body[field] = value
		} else if value != nil {
			if body[field] == nil {
				body[field] = map[string]any{}
			}
			body[field].(map[string]any)[strings.NewReplacer("~1", "/", "~0", "~").Replace(key)] = value
		}
	}
	id, err := uuid.GenerateUUID()
	if err != nil {
		return "", err
	}
	body["uuid"], body["extra"] = id, map[string]any{unfinished: true}
	err = c.send(ctx, http.MethodPost, body, nil, "nodes")
	if !remote.HasStatus(err, http.StatusConflict) {
		return id, err
	}

	name := fmt.Sprint(fields["name"])
	node, lookup := c.Node(ctx, name)
	if lookup != nil {
		return id, err
	}
	same := func(key string) bool { return node.DriverInfo[key] == fields[Key("driver_info", key)] }
	if node.Extra[unfinished] == nil || node.IsInUse() || !same("redfish_address") || !same("redfish_system_id") {
		return "", fmt.Errorf("a node called %s exists already: import it, or choose another name", name)
	}
	if _, err := c.Await(ctx, node.UUID, func(node Node) (bool, error) { return !node.isIn(passing), nil }); err != nil {
		return node.UUID, err
	}
	changed := maps.Clone(fields)
	// Ironic checks the right to each field, changed or not, and an owner lacks that to `owner`.
	maps.DeleteFunc(changed, func(path string, value any) bool {
		return value == nil || path == "owner" && value == node.Owner
	})
	return node.UUID, c.Change(ctx, node.UUID, changed)
}

// FinishEnrolment keeps any other apply from taking the node up.
func (c *Client) FinishEnrolment(ctx context.Context, id string) error {
	node, err := c.Node(ctx, id)
	if err != nil || node.Extra[unfinished] == nil {
		return err
	}
	return c.Change(ctx, id, Changes{Key("extra", unfinished): nil})
}

// DeleteNode deletes a node that has no instance, from any state. It lets cleaning finish, unless
// the node is one whose enrolment has failed.
func (c *Client) DeleteNode(ctx context.Context, id string) error {
	node, err := c.Node(ctx, id)
	if err != nil {
		return ignoreMissing(err)
	}
	if err := isFree(node); err != nil {
		return node.Explain(err)
	}
	if node.State() != nodes.Enroll {
		var hurry verbs
		if node.Extra[unfinished] != nil {
			hurry = verbs{nodes.CleanWait: nodes.TargetAbort}
		}
		// A BMC that fails its verification sends the node back to `enroll`, which will do.
		if node, err = c.manage(ctx, id, hurry); err != nil && node.State() != nodes.Enroll {
			return ignoreMissing(err)
		}
	}
	return node.Explain(ignoreMissing(c.send(ctx, http.MethodDelete, nil, nil, "nodes", id)))
}
