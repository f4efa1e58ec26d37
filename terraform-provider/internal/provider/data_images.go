package provider

import (
	"cmp"
	"context"
	"fmt"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"terraform-provider-lostwax/internal/imageservice"
)

// imageFacts is the schema of what imageValues gives.
func imageFacts() map[string]*schema.Schema {
	return map[string]*schema.Schema{
		"name":         computed(schema.TypeString, "The image's name in the service."),
		"image_source": computed(schema.TypeString, "What to give an instance as its `image`."),
		"format":       computed(schema.TypeString, "The format of the file that was imported."),
		"size":         computed(schema.TypeInt, "The size of its disk, in bytes."),
		"data_bytes":   computed(schema.TypeInt, "How much of that is data, which a node has to copy."),
		"checksums":    computed(schema.TypeList, "The file's known digests, each as `ALGORITHM:DIGEST`."),
		"owner":        computed(schema.TypeString, "The id of the project that the image belongs to."),
		"private":      computed(schema.TypeBool, "Whether it deploys only to nodes that its `owner` owns or leases."),
	}
}

func imageValues(image imageservice.Image) object {
	return object{
		"name":         image.Name,
		"image_source": imageScheme + image.Name,
		"format":       image.Format,
		"size":         image.Size,
		"data_bytes":   image.DataBytes,
		"checksums":    image.Checksums,
		"owner":        image.Owner,
		"private":      image.Private,
	}
}

func imageDataSource() *schema.Resource {
	attributes := imageFacts()
	attributes["name"] = &schema.Schema{
		Type: schema.TypeString, Required: true, ValidateFunc: isImageName,
		Description: "The image's name in the service.",
	}
	return &schema.Resource{
		Description: "An image that the image service has. A read-only token will do.",
		Schema:      attributes,
		Timeouts:    readTimeouts(),
		ReadContext: withImages("Cannot read the image",
			func(ctx context.Context, d *schema.ResourceData, client *imageservice.Client) error {
				image, err := client.Image(ctx, text(d, "name"))
				if err != nil {
					return err
				}
				if !image.IsDeployable() {
					return fmt.Errorf("the image %s is not ready: %s", image.Name, cmp.Or(image.Error, image.State))
				}
				d.SetId(image.Name)
				return setAll(d, imageValues(image))
			}),
	}
}

func imagesDataSource() *schema.Resource {
	return &schema.Resource{
		Description: "The images that are ready in the image service. A read-only token will do.",
		Schema: map[string]*schema.Schema{
			"owner": {Type: schema.TypeString, Optional: true, Description: "List only this project's."},
			"images": {
				Type: schema.TypeList, Computed: true, Elem: &schema.Resource{Schema: imageFacts()},
				Description: "The images by name, with the attributes of the data source `lostwax_image`.",
			},
		},
		Timeouts: readTimeouts(),
		ReadContext: withImages("Cannot list the images",
			func(ctx context.Context, d *schema.ResourceData, client *imageservice.Client) error {
				images, err := client.Images(ctx, text(d, "owner"))
				if err != nil {
					return err
				}
				var listed []object
				for _, image := range images {
					listed = append(listed, imageValues(image))
				}
				d.SetId("images")
				return d.Set("images", listed)
			}),
	}
}
