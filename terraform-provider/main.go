// Command terraform-provider-lostwax manages bare-metal nodes, images and instances.
package main

//go:generate go run github.com/hashicorp/terraform-plugin-docs/cmd/tfplugindocs@v0.25.0 generate --provider-name lostwax

import (
	"flag"

	"github.com/hashicorp/terraform-plugin-sdk/v2/plugin"

	"terraform-provider-lostwax/internal/provider"
)

func main() {
	debug := flag.Bool("debug", false, "wait for Terraform to attach, as under a debugger")
	flag.Parse()
	plugin.Serve(&plugin.ServeOpts{
		ProviderFunc: provider.New,
		ProviderAddr: "lostwax.internal/lostwax/lostwax",
		Debug:        *debug,
	})
}
