package ironic

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"
)

// transitions is Ironic 39's state machine: for each state, where a verb leads. The empty verb is
// what the conductor does by itself.
var transitions = map[string]map[string]string{
	"enroll":          {"manage": "verifying"},
	"verifying":       {"": "manageable"},
	"manageable":      {"provide": "cleaning"},
	"cleaning":        {"": "available"},
	"clean wait":      {"": "cleaning", "abort": "clean failed"},
	"clean hold":      {"abort": "clean failed"},
	"clean failed":    {"manage": "manageable"},
	"inspecting":      {"": "manageable"},
	"inspect wait":    {"": "inspecting"},
	"inspect failed":  {"manage": "manageable"},
	"adopt failed":    {"manage": "manageable"},
	"available":       {"manage": "manageable", "active": "deploying"},
	"deploying":       {"": "active"},
	"wait call-back":  {"": "deploying", "deleted": "deleting"},
	"deploy hold":     {"abort": "deploy failed"},
	"deploy failed":   {"deleted": "deleting", "active": "deploying"},
	"active":          {"deleted": "deleting"},
	"deleting":        {"": "cleaning"},
	"error":           {"deleted": "deleting"},
	"rescuing":        {"": "rescue"},
	"rescue wait":     {"deleted": "deleting"},
	"rescue":          {"deleted": "deleting"},
	"rescue failed":   {"deleted": "deleting"},
	"unrescuing":      {"": "active"},
	"unrescue failed": {"deleted": "deleting"},
	"servicing":       {"": "active"},
	"service wait":    {"": "servicing"},
	"service hold":    {"abort": "service failed"},
	"service failed":  {"deleted": "deleting"},
}

// fake is an Ironic with one node, which moves on by a step each time that it is read. It fails the
// test on a verb that the node's state does not take.
type fake struct {
	sync.Mutex
	t                          *testing.T
	state, instance, lastError string
	isDeleted                  bool
	// detours replaces the conductor's step from a state, and leaves an error.
	detours map[string]string
	// busy is how many writes are still to be turned away.
	busy        int
	allocations map[string]map[string]any
	// verdicts are the errors of the next allocations.
	verdicts []string
}

func newFake(t *testing.T, state, instance string) (*fake, *Client) {
	t.Parallel()
	f := &fake{t: t, state: state, instance: instance, allocations: map[string]map[string]any{}}
	return f, connectTo(t, f.serve)
}

func connectTo(t *testing.T, serve http.HandlerFunc) *Client {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/" {
			fmt.Fprint(w, `{"version": {"min_version": "1.1", "version": "1.112"}}`)
			return
		}
		serve(w, r)
	}))
	t.Cleanup(server.Close)
	client, err := Connect(t.Context(), Login{"endpoint": server.URL})
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func within(t *testing.T, limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	t.Cleanup(cancel)
	return ctx
}

func answer(w http.ResponseWriter, status int, body any) {
	if text, isFault := body.(string); isFault {
		fault, _ := json.Marshal(map[string]string{"faultstring": text})
		body = map[string]string{"error_message": string(fault)}
	}
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

func (f *fake) node() map[string]any {
	return map[string]any{
		"uuid": "n", "name": "node-0", "provision_state": f.state, "instance_uuid": f.instance,
		"allocation_uuid": f.instance, "last_error": f.lastError, "resource_class": "metal",
		"network_interface": "noop", "power_state": "power off",
	}
}

func (f *fake) step() {
	if detour, found := f.detours[f.state]; found {
		f.state, f.lastError = detour, "the disk is on fire"
	} else if next, found := transitions[f.state][""]; found {
		if f.state == "deleting" {
			delete(f.allocations, f.instance)
			f.instance = ""
		}
		f.state = next
	}
}

func (f *fake) serve(w http.ResponseWriter, r *http.Request) {
	f.Lock()
	defer f.Unlock()
	var body map[string]any
	_ = json.NewDecoder(r.Body).Decode(&body)
	path := strings.TrimPrefix(r.URL.Path, "/v1/")
	if id, isAllocation := strings.CutPrefix(path, "allocations"); isAllocation {
		f.serveAllocation(w, r.Method, strings.TrimPrefix(id, "/"), body)
		return
	}
	switch {
	case r.Method != http.MethodGet && f.busy > 0:
		f.busy--
		answer(w, http.StatusConflict, "Node n is locked by host other, please retry")
	case path == "nodes/detail":
		found := []any{}
		if r.URL.Query().Get("instance_uuid") == f.instance {
			found = append(found, f.node())
		}
		answer(w, http.StatusOK, map[string]any{"nodes": found})
	case path == "nodes/n/states/provision":
		next, isLegal := transitions[f.state][body["target"].(string)]
		if !isLegal && transitions[f.state][""] == "" {
			f.t.Errorf("the verb %s was sent in the state %s", body["target"], f.state)
		}
		if !isLegal {
			answer(w, http.StatusBadRequest, "not in this state")
			return
		}
		f.state = next
		w.WriteHeader(http.StatusAccepted)
	case r.Method == http.MethodDelete:
		if f.isDeleted = f.state == "manageable" || f.state == "enroll"; !f.isDeleted {
			f.t.Errorf("the node was deleted in the state %s", f.state)
		}
		w.WriteHeader(http.StatusNoContent)
	default:
		answer(w, http.StatusOK, f.node())
		f.step()
	}
}

func (f *fake) serveAllocation(w http.ResponseWriter, method, id string, body map[string]any) {
	switch {
	case method == http.MethodPost:
		id = body["uuid"].(string)
		if f.allocations[id] = body; len(f.verdicts) > 0 {
			body["state"], body["last_error"], f.verdicts = "error", f.verdicts[0], f.verdicts[1:]
		} else {
			body["state"], body["node_uuid"], f.instance = "active", "n", id
		}
		answer(w, http.StatusCreated, body)
	case id == "":
		answer(w, http.StatusOK, map[string]any{"allocations": []any{}})
	case f.allocations[id] == nil:
		answer(w, http.StatusNotFound, "no such allocation")
	case method == http.MethodDelete:
		if delete(f.allocations, id); f.instance == id {
			f.instance = ""
		}
		w.WriteHeader(http.StatusNoContent)
	default:
		answer(w, http.StatusOK, f.allocations[id])
	}
}

func (f *fake) wantFree() {
	f.t.Helper()
	f.Lock()
	defer f.Unlock()
	if f.instance != "" || len(f.allocations) > 0 || f.state != "cleaning" && f.state != "available" {
		f.t.Errorf("the node is %s with the instance %q, and the allocations are %v", f.state, f.instance, f.allocations)
	}
}

func wantError(t *testing.T, err error, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("wanted an error with %q, and got: %v", phrase, err)
		}
	}
}
