package ironic

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// rack is an Ironic with the nodes a and b, and the instance i on a. A migration moves on by a step
// with each request, in the driver's order.
type rack struct {
	sync.Mutex
	nodes map[string]map[string]any
	steps []func()
	// failure ends a migration in place of its hand-over.
	failure string
	// isStuck holds it in its copy, until an abort.
	isStuck, isForbidden bool
	verbs                []string
}

var instanceOnA = Instance{ID: "i", NodeUUID: "a"}

func newRack(t *testing.T) (*rack, *Client) {
	t.Parallel()
	r := &rack{nodes: map[string]map[string]any{}}
	for _, id := range []string{"a", "b"} {
		r.nodes[id] = map[string]any{
			"uuid": id, "name": "node-" + id, "resource_class": "metal", "power_state": "power on", "network_interface": "noop",
		}
	}
	r.set("a", "active", "i")
	r.set("b", "available", "")
	return r, connectTo(t, r.serve)
}

func (r *rack) set(id, state, instance string) {
	r.nodes[id]["provision_state"], r.nodes[id]["instance_uuid"] = state, instance
}

func (r *rack) show(state string, ids ...string) {
	for _, id := range ids {
		role := map[string]string{"a": "source", "b": "destination"}[id]
		transfer := Transfer{ID: "t", Role: role, Instance: "i", State: state, Percent: 40, Error: r.failure}
		r.nodes[id]["properties"] = map[string]any{TransferKey: transfer}
	}
}

func (r *rack) turnBack(state string) {
	r.set("a", "active", "i")
	r.set("b", "available", "")
	r.show(state, "a", "b")
	r.steps = nil
}

func (r *rack) begin() {
	r.set("a", "service wait", "i")
	r.set("b", "wait call-back", "")
	r.show("copying", "a", "b")
	pause := func() {}
	r.steps = []func(){pause, pause, pause, func() { r.turnBack("failed") }}
	if r.failure == "" {
		r.steps = []func(){
			pause, pause, pause,
			func() { r.show("handing_over", "a", "b"); r.set("a", "service wait", "") },
			pause, pause,
			func() { r.set("b", "wait call-back", "i") },
			func() { r.set("b", "active", "i"); r.show("done", "b") },
			func() { r.set("a", "deleting", ""); r.show("done", "a") },
			func() { r.set("a", "available", "") },
		}
	}
}

func (r *rack) step() {
	if len(r.steps) > 0 && !r.isStuck {
		next := r.steps[0]
		r.steps = r.steps[1:]
		next()
	}
}

func (r *rack) serve(w http.ResponseWriter, request *http.Request) {
	r.Lock()
	defer r.Unlock()
	r.step()
	path := strings.Split(strings.TrimPrefix(request.URL.Path, "/v1/"), "/")
	id := strings.TrimPrefix(path[1], "node-")
	switch {
	case id == "detail":
		found := []any{}
		for _, node := range r.nodes {
			if wanted := request.URL.Query().Get("instance_uuid"); wanted == "" || wanted == node["instance_uuid"] {
				found = append(found, node)
			}
		}
		answer(w, http.StatusOK, map[string]any{"nodes": found})
	case r.nodes[id] == nil:
		answer(w, http.StatusNotFound, "not found")
	case request.Method != http.MethodPut:
		answer(w, http.StatusOK, r.nodes[id])
	case r.isForbidden:
		answer(w, http.StatusForbidden, "service_steps is disallowed by policy")
	default:
		r.provision(w, id, request)
	}
}

func (r *rack) provision(w http.ResponseWriter, id string, request *http.Request) {
	var body struct {
		Target  string
		NoAgent bool `json:"disable_ramdisk"`
		Steps   []struct {
			Step string
			Args map[string]string
		} `json:"service_steps"`
	}
	_ = json.NewDecoder(request.Body).Decode(&body)
	r.verbs = append(r.verbs, body.Target+" "+id)
	switch {
	case body.Target == "abort":
		r.turnBack("cancelled")
	case body.Target == "deleted":
		r.set(id, "available", "")
	case body.NoAgent && body.Steps[0].Step == "lostwax_migrate" && body.Steps[0].Args["destination"] == "b":
		r.begin()
	default:
		answer(w, http.StatusBadRequest, "that would boot the agent, or go elsewhere")
		return
	}
	w.WriteHeader(http.StatusAccepted)
}

func (r *rack) want(t *testing.T, holder string, verbs ...string) {
	t.Helper()
	r.Lock()
	defer r.Unlock()
	for id, node := range r.nodes {
		if (node["instance_uuid"] == "i") != (id == holder) {
			t.Errorf("the node %s has the instance %q", id, node["instance_uuid"])
		}
	}
	if !slices.Equal(r.verbs, verbs) {
		t.Errorf("wanted the verbs %q, and got %q", verbs, r.verbs)
	}
}

func toB(ctx context.Context, client *Client) (Node, error) {
	return client.Migrate(ctx, instanceOnA, Placement{Node: "node-b"}, func(Transfer) {})
}

func TestAMigrationReportsItsProgressAndEndsOnTheDestination(t *testing.T) {
	r, client := newRack(t)
	var seen []string
	node, err := client.Migrate(within(t, time.Minute), instanceOnA, Placement{Node: "node-b"}, func(transfer Transfer) {
		seen = append(seen, transfer.State)
	})
	if err != nil || node.UUID != "b" || node.ProvisionState != "active" {
		t.Fatal(node.UUID, node.ProvisionState, err)
	}
	if !slices.Equal(slices.Compact(seen), []string{"copying", "handing_over"}) {
		t.Error(seen)
	}
	r.want(t, "b", "service a")
}

func TestAFailedMigrationGivesItsCause(t *testing.T) {
	r, client := newRack(t)
	r.failure = "the destination has another CPU"
	_, err := toB(within(t, time.Minute), client)
	wantError(t, err, "the instance on node-a", r.failure)
	r.want(t, "a", "service a")
}

func TestAMigrationTakesAnOperator(t *testing.T) {
	r, client := newRack(t)
	r.isForbidden = true
	_, err := toB(within(t, time.Minute), client)
	wantError(t, err, "only an operator", "disallowed by policy")
}

func TestAnUnfitDestinationIsRefusedBeforeAnythingMoves(t *testing.T) {
	r, client := newRack(t)
	for complaint, to := range map[string]Placement{
		"there is no node c":      {Node: "c"},
		"lacks one of the traits": {Node: "b", Traits: []string{"CUSTOM_FAST"}},
	} {
		_, err := client.Migrate(within(t, time.Minute), instanceOnA, to, func(Transfer) {})
		wantError(t, err, complaint)
	}
	r.want(t, "a")
}

func TestAnInterruptedMigrationIsCalledOff(t *testing.T) {
	r, client := newRack(t)
	r.isStuck = true
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	_, err := client.Migrate(ctx, instanceOnA, Placement{Node: "b"}, func(Transfer) { interrupt() })
	wantError(t, err, "interrupted", "stays on node-a")
	r.want(t, "a", "service a", "abort a")
}

func TestAKilledRunsMigrationIsAwaitedAndNotRepeated(t *testing.T) {
	r, client := newRack(t)
	r.begin()
	if node, err := toB(within(t, time.Minute), client); err != nil || node.UUID != "b" {
		t.Fatal(node.UUID, err)
	}
	r.want(t, "b")
}

func TestAnInstanceIsFoundAtEveryStepOfAMigration(t *testing.T) {
	r, client := newRack(t)
	r.begin()
	for r.isStuck = true; len(r.steps) > 0; r.steps = r.steps[1:] {
		r.steps[0]()
		node, exists, err := client.Locate(t.Context(), Instance{ID: "i"})
		if err != nil || !exists || node.InstanceUUID != "i" && !instanceOnA.IsMoving(node) {
			t.Fatal(len(r.steps), node.UUID, exists, err)
		}
	}
}

func TestAReleaseFreesTheNodeThatTheInstanceHasMovedTo(t *testing.T) {
	r, client := newRack(t)
	r.begin()
	if err := client.Release(within(t, time.Minute), instanceOnA); err != nil {
		t.Fatal(err)
	}
	r.want(t, "", "deleted b")
}
