package provider

import (
	"testing"

	"github.com/hashicorp/go-cty/cty"

	"terraform-provider-lostwax/internal/ironic"
)

func TestAQuotaOfTablesGoesToTheNodeAndComesBack(t *testing.T) {
	for _, wanted := range []any{nil, 1024} {
		stored := attributes{}
		if wanted != nil {
			stored["tables_quota_mb"] = "1024"
		}
		d := instanceResource().Data(onA(stored))
		spec, err := specOf(d)
		if sent := spec.Info["lostwax_tables_quota_mb"]; err != nil || sent != wanted {
			t.Fatal(sent, err)
		}
		var node ironic.Node
		node.InstanceInfo = spec.Info
		if read := instanceValues(d, node)["tables_quota_mb"]; read != wanted {
			t.Error(read)
		}
	}
}

func TestOnlyAnotherQuotaOfTablesReplacesTheInstance(t *testing.T) {
	for quota, wanted := range map[int64]string{1024: "nothing", 2048: "replacement"} {
		arguments := map[string]cty.Value{"node": cty.StringVal("A"), "tables_quota_mb": cty.NumberIntVal(quota)}
		if got := plan(t, onA(attributes{"tables_quota_mb": "1024"}), arguments); got != wanted {
			t.Errorf("%d: %s", quota, got)
		}
	}
}
