package ironic

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

type object = map[string]any

// pool is an Ironic with several nodes, whose conductor and fences need no time.
type pool struct {
	sync.Mutex
	nodes       []object
	allocations map[string]object
	// faulty is the node on which a deployment fails, and deaf the one that takes no new rules.
	faulty, deaf string
	fixesCopy    bool
	deployed     []string
	// losesCommit makes the write of a size land, and end in an error.
	losesCommit bool
}

func newPool(t *testing.T, size int) (*pool, *Client) {
	t.Parallel()
	r := &pool{allocations: map[string]object{}}
	for number := range size {
		r.nodes = append(r.nodes, object{"uuid": fmt.Sprint(number), "driver": "lostwax", "network_interface": "noop"})
		r.free(r.nodes[number])
	}
	return r, connectTo(t, r.serve)
}

func (r *pool) free(node object) {
	delete(r.allocations, Text(node, "instance_uuid"))
	maps.Copy(node, object{
		"provision_state": "available", "instance_uuid": "", "allocation_uuid": "",
		"instance_info": object{}, "properties": object{},
	})
}

func (r *pool) where(key, value string) []object {
	return slices.DeleteFunc(slices.Clone(r.nodes), func(node object) bool { return node[key] != value })
}

func (r *pool) followMembership() {
	active := r.where("provision_state", "active")
	for _, node := range active {
		fence := Fence{Epoch: 2, InForce: 2, Addresses: []string{"own"}, Peers: len(active) - 1}
		if node["uuid"] == r.deaf {
			fence.InForce = 1
		}
		node["properties"].(object)["lostwax_status"] = Status{Fence: &fence}
	}
}

func patched(record object, body []byte) {
	var patch []struct {
		Op, Path string
		Value    any
	}
	_ = json.Unmarshal(body, &patch)
	for _, each := range patch {
		within, key := record, each.Path[1:]
		if field, inner, isInner := strings.Cut(key, "/"); isInner {
			within, key = record[field].(object), inner
		}
		if within[key] = each.Value; each.Op == "remove" {
			delete(within, key)
		}
	}
}

func (r *pool) serve(w http.ResponseWriter, request *http.Request) {
	r.Lock()
	defer r.Unlock()
	defer r.followMembership()
	text, _ := io.ReadAll(request.Body)
	var body object
	_ = json.Unmarshal(text, &body)
	path := append(strings.Split(request.URL.Path, "/")[2:], "", "")
	query := request.URL.Query()
	switch {
	case path[0] == "allocations":
		r.serveAllocation(w, request.Method, path[1], body, text)
	case path[0] == "ports":
		id := query.Get("node_uuid")
		answer(w, http.StatusOK, object{"ports": []object{
			{"address": "management-" + id},
			{"address": "tenant-" + id, "extra": object{portAddresses: "fd00::1" + id + ", 192.0.2.1" + id}},
		}})
	case query.Has("instance_uuid"):
		answer(w, http.StatusOK, object{"nodes": r.where("instance_uuid", query.Get("instance_uuid"))})
	case path[1] == "detail":
		answer(w, http.StatusOK, object{"nodes": r.nodes})
	case path[2] == "validate":
		reason := map[bool]string{true: "instance_info/lostwax_background_copy must go"}[r.fixesCopy]
		answer(w, http.StatusOK, object{"deploy": object{"reason": reason}})
	case path[2] == "states":
		r.provision(r.where("uuid", path[1])[0], body)
		w.WriteHeader(http.StatusAccepted)
	default:
		node := r.where("uuid", path[1])[0]
		patched(node, text)
		answer(w, http.StatusOK, node)
	}
}

func (r *pool) provision(node, order object) {
	if order["target"] == "deleted" {
		r.free(node)
		return
	}
	r.deployed = append(r.deployed, Text(node, "uuid"))
	node["provision_state"], node["drive"] = "active", order["configdrive"]
	node["held"] = node["instance_info"].(object)["lostwax_background_copy"] == false
	if node["uuid"] == r.faulty {
		node["provision_state"], node["last_error"] = "deploy failed", "the disk is on fire"
	}
}

func (r *pool) serveAllocation(w http.ResponseWriter, method, id string, body object, text []byte) {
	switch {
	case method == http.MethodPost:
		id = Text(body, "uuid")
		r.allocations[id], body["state"], body["last_error"] = body, "error", "no available nodes match"
		if free := r.where("instance_uuid", ""); len(free) > 0 {
			body["state"], body["node_uuid"] = "active", free[0]["uuid"]
			free[0]["instance_uuid"], free[0]["allocation_uuid"] = id, id
		}
		answer(w, http.StatusCreated, body)
	case id == "":
		answer(w, http.StatusOK, object{"allocations": slices.Collect(maps.Values(r.allocations))})
	case r.allocations[id] == nil:
		answer(w, http.StatusNotFound, "no such allocation")
	case method == http.MethodDelete:
		delete(r.allocations, id)
		for _, node := range r.where("instance_uuid", id) {
			r.free(node)
		}
		w.WriteHeader(http.StatusNoContent)
	default:
		patched(r.allocations[id], text)
		if r.losesCommit && strings.Contains(string(text), sizeKey) {
			answer(w, http.StatusInternalServerError, "the answer was lost")
			return
		}
		answer(w, http.StatusOK, r.allocations[id])
	}
}

func mpi(size int) ClusterSpec {
	blueprint := Blueprint{Name: "mpi", Subnet: "192.0.2.0/24", Fence: true}
	return ClusterSpec{Blueprint: blueprint, Size: size, ImageInfo: object{}}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantCluster takes the state, the size, and each member's rank and node.
func wantCluster(t *testing.T, client *Client, wanted string) {
	t.Helper()
	cl, err := client.Cluster(t.Context(), "mpi")
	found := fmt.Sprint(cl.State(), " ", cl.Size)
	for _, m := range cl.Members {
		found += fmt.Sprintf(" %d@%s", m.Rank, m.Node.UUID)
	}
	if err != nil || found != wanted {
		t.Fatalf("wanted %q, and got %q: %v", wanted, found, err)
	}
}

func TestEachMemberIsToldOfAllAndTheirCopiesStartTogether(t *testing.T) {
	r, client := newPool(t, 2)
	must(t, client.CreateCluster(t.Context(), mpi(2)))
	wantCluster(t, client, "ready 2 0@0 1@1")
	drive, _ := json.Marshal(r.nodes[1]["drive"])
	for _, part := range []string{
		`{"hosts":[{"address":"192.0.2.10","name":"mpi-0","rank":0},{"address":"192.0.2.11","name":"mpi-1","rank":1}],"name":"mpi","rank":1,"size":2}`,
		`"ethernet_mac_address":"tenant-1"`, `"ip_address":"192.0.2.11"`, `"netmask":"255.255.255.0"`,
	} {
		if !strings.Contains(string(drive), part) {
			t.Errorf("%s lacks %s", drive, part)
		}
	}
	if node := r.nodes[0]; node["held"] != true || node["instance_info"].(object)["lostwax_background_copy"] != nil {
		t.Error(node)
	}
	wantError(t, client.CreateCluster(t.Context(), mpi(2)), "import it")
}

func TestACopyThatTheOperatorHasFixedIsNotHeld(t *testing.T) {
	r, client := newPool(t, 1)
	r.fixesCopy = true
	if must(t, client.CreateCluster(t.Context(), mpi(1))); r.nodes[0]["held"] != false {
		t.Error(r.nodes[0])
	}
}

func TestAClusterIsMadeWholeOrNotAtAll(t *testing.T) {
	for cause, spoil := range map[string]func(*pool, *ClusterSpec){
		"no available nodes":  func(_ *pool, spec *ClusterSpec) { spec.Size++ },
		"has an address in":   func(_ *pool, spec *ClusterSpec) { spec.Subnet = "192.0.2.10/31" },
		"which cannot fence":  func(r *pool, _ *ClusterSpec) { r.nodes[2]["driver"] = "redfish" },
		"the disk is on fire": func(r *pool, _ *ClusterSpec) { r.faulty = "1" },
	} {
		t.Run(cause, func(t *testing.T) {
			r, client := newPool(t, 3)
			spec := mpi(3)
			spoil(r, &spec)
			wantError(t, client.CreateCluster(t.Context(), spec), cause)
			if len(r.allocations) > 0 || len(r.where("provision_state", "available")) < 3 || r.faulty == "" && r.deployed != nil {
				t.Error(r.allocations, r.nodes, r.deployed)
			}
		})
	}
}

func TestResizingLeavesTheOtherMembersAlone(t *testing.T) {
	r, client := newPool(t, 4)
	must(t, client.CreateCluster(t.Context(), mpi(2)))
	r.faulty = "3"
	wantError(t, client.ResizeCluster(t.Context(), mpi(4)), "on fire")
	wantCluster(t, client, "ready 2 0@0 1@1")
	must(t, client.ResizeCluster(t.Context(), mpi(3)))
	wantCluster(t, client, "ready 3 0@0 1@1 2@2")
	must(t, client.ResizeCluster(t.Context(), mpi(1)))
	wantCluster(t, client, "ready 1 0@0")
	if slices.Contains(r.deployed[2:], "0") || slices.Contains(r.deployed[2:], "1") {
		t.Error(r.deployed)
	}
}

func TestACommitThatLandsWithAnErrorIsNotUndone(t *testing.T) {
	r, client := newPool(t, 3)
	r.losesCommit = true
	if err := client.CreateCluster(t.Context(), mpi(2)); !errors.Is(err, ErrLeftOver) {
		t.Error(err)
	}
	wantCluster(t, client, "ready 2 0@0 1@1")
	wantError(t, client.ResizeCluster(t.Context(), mpi(3)), "the answer was lost")
	wantCluster(t, client, "ready 3 0@0 1@1 2@2")
}

func TestAResizeEndsOnlyWithTheFenceInForce(t *testing.T) {
	r, client := newPool(t, 3)
	must(t, client.CreateCluster(t.Context(), mpi(2)))
	r.deaf = "0"
	wantError(t, client.ResizeCluster(within(t, 2*time.Second), mpi(3)), "the fence had not followed", "mpi-0 needs")
	wantCluster(t, client, "unfinished 2 0@0 1@1")
	r.nodes[0]["power_state"] = "power off"
	must(t, client.ResizeCluster(t.Context(), mpi(3)))

	cl, _ := client.Cluster(t.Context(), "mpi")
	cl.Members = cl.Members[:2] // As if the driver had not seen one leave.
	wantError(t, cl.fenceLag(), "mpi-1 needs rules for 1 peers")
}

func TestAKilledCreationIsFinished(t *testing.T) {
	r, client := newPool(t, 3)
	for rank := range 2 {
		_, err := client.claimMember(t.Context(), mpi(3).Blueprint, rank, 0)
		must(t, err)
	}
	wantCluster(t, client, "unfinished 0 0@0 1@1")
	other := mpi(3)
	other.Image = "another"
	wantError(t, client.CreateCluster(t.Context(), other), "with other arguments")
	must(t, client.CreateCluster(t.Context(), mpi(3)))
	if wantCluster(t, client, "ready 3 0@0 1@1 2@2"); len(r.deployed) != 3 {
		t.Error(r.deployed)
	}
}

func TestALostMemberIsReplacedAndOneThatMigratesIsFollowed(t *testing.T) {
	r, client := newPool(t, 3)
	must(t, client.CreateCluster(t.Context(), mpi(2)))
	source, destination, id := r.nodes[1], r.nodes[2], r.nodes[1]["instance_uuid"]
	source["instance_uuid"] = ""
	source["properties"].(object)[TransferKey] = object{"instance_uuid": id, "state": "handing_over"}
	wantCluster(t, client, "ready 2 0@0 1@1")
	maps.Copy(destination, object{"instance_uuid": id, "provision_state": "active", "instance_info": source["instance_info"]})
	r.free(source)
	r.free(r.nodes[0])
	wantCluster(t, client, "degraded 2 1@2")

	must(t, client.ResizeCluster(t.Context(), mpi(2)))
	wantCluster(t, client, "ready 2 0@0 1@2")
	_, err := client.DeleteCluster(t.Context(), "mpi")
	if must(t, err); len(r.allocations) > 0 || destination["provision_state"] != "available" {
		t.Error(r.allocations, destination)
	}
}
