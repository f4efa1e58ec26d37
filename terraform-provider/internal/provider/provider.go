// Package provider maps Terraform's schemas to the clients of Ironic and of the image service.
package provider

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/hashicorp/terraform-plugin-sdk/v2/diag"
	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"
	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/validation"

	"terraform-provider-lostwax/internal/imageservice"
	"terraform-provider-lostwax/internal/ironic"
	"terraform-provider-lostwax/internal/remote"
)

// readTimeout also limits plans and imports, for which Terraform has no `timeouts`.
const readTimeout = 5 * time.Minute

// loginOptions are the provider's arguments that concern Ironic, with their names in clouds.yaml.
var loginOptions = []struct {
	argument, option, description string
	isSecret                      bool
	check                         schema.SchemaValidateFunc
}{
	{argument: "cloud", option: "cloud",
		description: "An entry of `clouds.yaml`, which then stands in for the `OS_*` variables."},
	{argument: "auth_type", option: "auth_type",
		description: "`none`, `http_basic` or `keystone`. By default `keystone` if there is an `auth_url`, and else `http_basic` if there is a `username`.",
		check:       validation.StringInSlice([]string{ironic.NoAuth, "noauth", ironic.HTTPBasic, ironic.Keystone}, true)},
	{argument: "endpoint", option: "endpoint", check: isWebURL,
		description: "Ironic's URL. By default the one in Keystone's catalog."},
	{argument: "username", option: "username", description: "The user, for HTTP basic or Keystone."},
	{argument: "password", option: "password", description: "The user's password.", isSecret: true},
	{argument: "auth_url", option: "auth_url", description: "Keystone's URL.", check: isWebURL},
	{argument: "user_domain_name", option: "user_domain_name", description: "The user's domain."},
	{argument: "project_name", option: "project_name", description: "The project to work in."},
	{argument: "project_id", option: "project_id", description: "The same, by its id."},
	{argument: "project_domain_name", option: "project_domain_name", description: "The project's domain."},
	{argument: "system_scope", option: "system_scope", description: "`all`, to work as an operator and in no project.",
		check: validation.StringInSlice([]string{"all"}, false)},
	{argument: "application_credential_id", option: "application_credential_id",
		description: "An application credential, in place of a user and a project."},
	{argument: "application_credential_secret", option: "application_credential_secret",
		description: "Its secret.", isSecret: true},
	{argument: "region", option: "region_name", description: "The region in Keystone's catalog."},
	{argument: "interface", option: "interface", description: "The catalog's `public` (the default), `internal` or `admin` URLs.",
		check: validation.StringInSlice([]string{"public", "internal", "admin"}, false)},
	{argument: "ca_file", option: "cacert",
		description: "A file of the authorities to trust, in PEM, in place of the system's. It counts for the image service too."},
	{argument: "microversion", option: "baremetal_api_version",
		description: "A version of Ironic's API, 1.87 or later. By default the newest that both sides know.",
		check:       validation.StringMatch(regexp.MustCompile(`^1\.\d+$`), "write it like 1.96")},
}

// New returns the provider.
func New() *schema.Provider {
	schema.DescriptionKind = schema.StringMarkdown
	arguments := map[string]*schema.Schema{
		"image_service_url": {
			Type: schema.TypeString, Optional: true, ValidateFunc: isWebURL,
			Description: "The image service's API, which only `lostwax_image` and the image data sources use. Or set `LOSTWAX_IMAGES_URL`.",
		},
		"image_service_token": {
			Type: schema.TypeString, Optional: true, Sensitive: true,
			Description: "Its bearer token. Or set `LOSTWAX_IMAGES_TOKEN`.",
		},
		"image_service_token_file": {
			Type: schema.TypeString, Optional: true, ConflictsWith: []string{"image_service_token"},
			Description: "A file whose first line is that token. Or set `LOSTWAX_IMAGES_TOKEN_FILE`.",
		},
	}
	for _, each := range loginOptions {
		arguments[each.argument] = &schema.Schema{
			Type: schema.TypeString, Optional: true, Sensitive: each.isSecret, ValidateFunc: each.check,
			Description: each.description + " Or set `OS_" + strings.ToUpper(each.option) + "`.",
		}
	}
	return &schema.Provider{
		Schema:               arguments,
		ConfigureContextFunc: configure,
		ResourcesMap: map[string]*schema.Resource{
			"lostwax_cluster":  clusterResource(),
			"lostwax_image":    imageResource(),
			"lostwax_instance": instanceResource(),
			"lostwax_node":     nodeResource(),
		},
		DataSourcesMap: map[string]*schema.Resource{
			"lostwax_image":  imageDataSource(),
			"lostwax_images": imagesDataSource(),
			"lostwax_node":   nodeDataSource(),
			"lostwax_nodes":  nodesDataSource(),
		},
	}
}

// session connects to each service at its first use: most configurations need only one, and its
// address may not be known before the apply.
type session struct {
	ironic func(context.Context) (*ironic.Client, error)
	images func(context.Context) (*imageservice.Client, error)
	// stop ends when Terraform asks for that, as after Ctrl-C.
	stop context.Context
}

func configure(ctx context.Context, d *schema.ResourceData) (any, diag.Diagnostics) {
	given := ironic.Login{}
	for _, each := range loginOptions {
		given[each.option] = text(d, each.argument)
	}
	login, err := ironic.Resolve(given, os.Environ())
	if err != nil {
		return nil, failure("Cannot read the provider's settings", err)
	}
	address := cmp.Or(text(d, "image_service_url"), strings.TrimSpace(os.Getenv("LOSTWAX_IMAGES_URL")))
	token, tokenFile := text(d, "image_service_token"), text(d, "image_service_token_file")
	if token == "" && tokenFile == "" {
		token, tokenFile = os.Getenv("LOSTWAX_IMAGES_TOKEN"), os.Getenv("LOSTWAX_IMAGES_TOKEN_FILE")
	}
	stop, found := schema.StopContext(ctx)
	if !found {
		stop = context.Background()
	}
	return &session{
		ironic: remote.Lazy(func(ctx context.Context) (*ironic.Client, error) {
			return ironic.Connect(ctx, login)
		}),
		images: remote.Lazy(func(ctx context.Context) (*imageservice.Client, error) {
			if token == "" && tokenFile != "" {
				lines, err := os.ReadFile(remote.ExpandHome(tokenFile))
				if err != nil {
					return nil, fmt.Errorf("cannot read the image service's token: %w", err)
				}
				token, _, _ = strings.Cut(strings.TrimSpace(string(lines)), "\n")
			}
			return imageservice.Connect(ctx, address, token, login.TLS())
		}),
		stop: stop,
	}, nil
}

// isAbandoned tells whether a call has ended because Terraform died, and so will record nothing.
func (s *session) isAbandoned(call context.Context) bool {
	if !errors.Is(call.Err(), context.Canceled) {
		return false
	}
	select {
	case <-s.stop.Done():
		return false
	case <-time.After(time.Second): // The SDK ends the two contexts from different goroutines.
		return true
	}
}

type operation = func(context.Context, *schema.ResourceData, any) diag.Diagnostics

// withIronic makes an operation of a function that needs Ironic.
func withIronic(summary string, work func(context.Context, *schema.ResourceData, *ironic.Client) error) operation {
	return func(ctx context.Context, d *schema.ResourceData, meta any) diag.Diagnostics {
		client, err := meta.(*session).ironic(ctx)
		if err == nil {
			err = work(ctx, d, client)
		}
		return failure(summary, err)
	}
}

// withImages makes an operation of a function that needs the image service.
func withImages(summary string, work func(context.Context, *schema.ResourceData, *imageservice.Client) error) operation {
	return func(ctx context.Context, d *schema.ResourceData, meta any) diag.Diagnostics {
		client, err := meta.(*session).images(ctx)
		if err == nil {
			err = work(ctx, d, client)
		}
		return failure(summary, err)
	}
}

// keepingState keeps the planned values out of the state if an update fails, so that the next
// apply tries them again.
func keepingState(update operation) operation {
	return func(ctx context.Context, d *schema.ResourceData, meta any) diag.Diagnostics {
		diagnostics := update(ctx, d, meta)
		d.Partial(diagnostics.HasError())
		return diagnostics
	}
}

// importer makes one of a function that finds the object and sets its id.
func importer(find func(context.Context, *schema.ResourceData, *session) error) *schema.ResourceImporter {
	return &schema.ResourceImporter{
		StateContext: func(ctx context.Context, d *schema.ResourceData, meta any) ([]*schema.ResourceData, error) {
			ctx, cancel := context.WithTimeout(ctx, readTimeout)
			defer cancel()
			return []*schema.ResourceData{d}, find(ctx, d, meta.(*session))
		},
	}
}

func timeouts(create, update, destroy time.Duration) *schema.ResourceTimeout {
	return &schema.ResourceTimeout{Create: &create, Read: new(readTimeout), Update: &update, Delete: &destroy}
}

func readTimeouts() *schema.ResourceTimeout {
	return &schema.ResourceTimeout{Read: new(readTimeout)}
}

func failure(summary string, err error) diag.Diagnostics {
	if err == nil {
		return nil
	}
	return diag.Diagnostics{{Severity: diag.Error, Summary: summary, Detail: sentence(err.Error())}}
}

func warning(summary string, err error) diag.Diagnostics {
	diagnostics := failure(summary, err)
	for at := range diagnostics {
		diagnostics[at].Severity = diag.Warning
	}
	return diagnostics
}
