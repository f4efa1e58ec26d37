package imageservice

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func listing(t *testing.T, answer string) ([]Image, error) {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		io.WriteString(w, answer)
	}))
	defer server.Close()
	return (&Client{address: server.URL}).Images(t.Context(), "")
}

func TestAnImageStaysListedDuringItsRepair(t *testing.T) {
	images, err := listing(t, `{"images": [
		{"name": "failed", "state": "failed", "data_bytes": null},
		{"name": "mending", "state": "importing", "data_bytes": 4096},
		{"name": "new", "state": "importing", "data_bytes": null},
		{"name": "ready", "state": "ready", "data_bytes": 0}]}`)
	if err != nil || len(images) != 2 || images[0].Name != "mending" || images[1].Name != "ready" {
		t.Fatalf("got %v, %v", images, err)
	}
}

func TestADamagedRecordFailsTheList(t *testing.T) {
	_, err := listing(t, `{"images": [], "damaged": [{"key": "images/a", "problem": "a is damaged"}]}`)
	if err == nil || !strings.Contains(err.Error(), "a is damaged") {
		t.Fatalf("got %v", err)
	}
}
