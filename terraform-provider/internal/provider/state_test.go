package provider

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	ctyjson "github.com/hashicorp/go-cty/cty/json"
	"github.com/hashicorp/go-cty/cty/msgpack"
	"github.com/hashicorp/terraform-plugin-go/tfprotov5"
	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"
)

type storedState struct {
	Resources []struct {
		Type      string
		Instances []struct {
			SchemaVersion int64 `json:"schema_version"`
			Attributes    json.RawMessage
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// lost names the first value of `before` that `after` lacks. New attributes are no loss.
func lost(path string, before, after any) string {
	switch before := before.(type) {
	case map[string]any:
		now, _ := after.(map[string]any)
		for key, value := range before {
			if found := lost(path+"."+key, value, now[key]); found != "" {
				return found
			}
		}
	case []any:
		now, _ := after.([]any)
		for _, value := range before {
			if !slices.ContainsFunc(now, func(it any) bool { return lost(path, value, it) == "" }) {
				return path
			}
		}
	default:
		if before != nil && before != after {
			return path
		}
	}
	return ""
}

func decoded(text []byte) (value any) {
	must(0, json.Unmarshal(text, &value))
	return value
}

// The samples are what Terraform wrote with that release. They never change.
func TestTheStateOfEveryReleaseIsReadWithoutLoss(t *testing.T) {
	provider := New()
	unsampled := maps.Clone(provider.ResourcesMap)
	for _, file := range must(filepath.Glob("testdata/*.tfstate")) {
		var state storedState
		must(0, json.Unmarshal(must(os.ReadFile(file)), &state))
		for _, resource := range state.Resources {
			delete(unsampled, resource.Type)
			stored := resource.Instances[0]
			answer := must(schema.NewGRPCProviderServer(provider).UpgradeResourceState(t.Context(),
				&tfprotov5.UpgradeResourceStateRequest{
					TypeName: resource.Type,
					Version:  stored.SchemaVersion,
					RawState: &tfprotov5.RawState{JSON: stored.Attributes},
				}))
			if len(answer.Diagnostics) > 0 {
				t.Fatalf("%s: %s: %s", file, resource.Type, answer.Diagnostics[0].Summary)
			}
			shape := provider.ResourcesMap[resource.Type].CoreConfigSchema().ImpliedType()
			now := must(ctyjson.Marshal(must(msgpack.Unmarshal(answer.UpgradedState.MsgPack, shape)), shape))
			if path := lost(resource.Type, decoded(stored.Attributes), decoded(now)); path != "" {
				t.Errorf("%s: %s is lost", file, path)
			}
		}
	}
	for name := range unsampled {
		t.Errorf("testdata has no state with a %s", name)
	}
}
