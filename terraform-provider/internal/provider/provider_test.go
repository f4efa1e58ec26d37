package provider

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"
)

func TestTheSchemaIsSound(t *testing.T) {
	if err := New().InternalValidate(); err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path ...string) string {
	content, err := os.ReadFile(filepath.Join("../..", filepath.Join(path...)))
	if err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(string(content))
}

// descriptions leaves out the attributes of computed lists, as the generator does.
func descriptions(attributes map[string]*schema.Schema) []string {
	var all []string
	for name, attribute := range attributes {
		all = append(all, "`"+name+"`", attribute.Description)
		if block, isBlock := attribute.Elem.(*schema.Resource); isBlock && !attribute.Computed {
			all = append(all, descriptions(block.Schema)...)
		}
	}
	return all
}

func TestTheDocsHaveTheSchemaAndTheExamples(t *testing.T) {
	provider := New()
	pages := map[string][]string{
		"index.md": append(descriptions(provider.Schema), read(t, "examples/provider/provider.tf")),
	}
	for kind, all := range map[string]map[string]*schema.Resource{
		"resource": provider.ResourcesMap, "data-source": provider.DataSourcesMap,
	} {
		for name, resource := range all {
			page := filepath.Join(kind+"s", strings.TrimPrefix(name, "lostwax_")+".md")
			pages[page] = append(descriptions(resource.Schema), resource.Description, read(t, "examples", kind+"s", name, kind+".tf"))
		}
	}
	for page, parts := range pages {
		content := read(t, "docs", page)
		for _, part := range parts {
			if !strings.Contains(content, part) {
				t.Errorf("run `make docs`: %s lacks %q", page, part)
			}
		}
	}
}
