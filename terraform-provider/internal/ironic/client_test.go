package ironic

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

func TestMicroversions(t *testing.T) {
	for _, each := range []struct{ server, pinned, chosen string }{
		{"1.200", "", fmt.Sprint("1.", NewestVersion)},
		{"1.90", "", "1.90"},
		{"1.99", "latest", "1.99"},
		{"1.99", "1.88", "1.88"},
		{"1.90", "1.91", ""},
		{"1.82", "", ""},
		{"", "", ""},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, `{"version": {"min_version": "1.1", "version": %q}}`, each.server)
		}))
		client, err := Connect(t.Context(), Login{"endpoint": server.URL + "/v1/", "baremetal_api_version": each.pinned})
		server.Close()
		if (err != nil) != (each.chosen == "") || err == nil && client.api.Microversion != each.chosen {
			t.Errorf("%+v: %v", each, err)
		}
	}
}

func TestPagesAreReadFromOurOwnEndpoint(t *testing.T) {
	client := connectTo(t, func(w http.ResponseWriter, r *http.Request) {
		page := map[string]any{"nodes": []any{map[string]string{"uuid": r.URL.RawQuery}}}
		if !r.URL.Query().Has("marker") {
			page["next"] = "/behind/the/proxy?marker=m"
		}
		answer(w, http.StatusOK, page)
	})
	found, err := client.Nodes(t.Context(), map[string][]string{"driver": {"d"}})
	if err != nil || len(found) != 2 || found[1].UUID != "driver=d&marker=m" {
		t.Fatal(found, err)
	}
}

func TestOnlyWhatPassesIsRetried(t *testing.T) {
	for _, each := range []struct {
		status    int
		fault     string
		isRetried bool
	}{
		{http.StatusConflict, "Node n is locked by host h", true},
		{http.StatusServiceUnavailable, "no free conductor workers", true},
		{http.StatusInternalServerError, "database is locked", true},
		{http.StatusConflict, "A node with name n already exists", false},
		{http.StatusInternalServerError, "KeyError", false},
		{http.StatusForbidden, "not allowed", false},
	} {
		answers := make(chan int, 2)
		answers <- each.status
		answers <- http.StatusOK
		client := connectTo(t, func(w http.ResponseWriter, _ *http.Request) { answer(w, <-answers, each.fault) })
		err := client.Change(within(t, time.Minute), "n", Changes{"name": "n"})
		if !each.isRetried {
			wantError(t, err, fmt.Sprint("Ironic answered ", each.status, ": ", each.fault))
		} else if err != nil {
			t.Errorf("%+v: %v", each, err)
		}
	}
}
