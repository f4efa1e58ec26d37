package provider

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/terraform-plugin-sdk/v2/diag"
	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"terraform-provider-lostwax/internal/imageservice"
	"terraform-provider-lostwax/internal/remote"
)

const imageScheme = "lostwax://"

func imageResource() *schema.Resource {
	attributes := imageFacts()
	maps.Copy(attributes, map[string]*schema.Schema{
		"name": {
			Type: schema.TypeString, Required: true, ForceNew: true, ValidateFunc: isImageName,
			Description: "The image's name in the service.",
		},
		"source": {
			Type: schema.TypeString, Required: true, ValidateFunc: check(judgeImageSource),
			DiffSuppressFunc: wasNotRead,
			Description: "An `http://`, `https://` or `oci://` URL, which the service fetches, or a local file, which is " +
				"uploaded. While `checksum` is the same digest, a change imports nothing.",
		},
		"checksum": {
			Type: schema.TypeString, Required: true, ForceNew: true, ValidateFunc: isChecksum,
			DiffSuppressFunc: isSameContent,
			Description: "The file's digest, as from `filesha256()`, or `ALGORITHM:DIGEST`. With a URL as `source`, it " +
				"may be the URL of a checksum file. Other content replaces the image.",
		},
		"boot_profile": {
			Type: schema.TypeString, Optional: true, StateFunc: hashed, DiffSuppressFunc: wasNotRead,
			ValidateFunc: check(func(text string) error { _, err := parseProfile(text); return err }),
			Description: "The content of the pipeline's `boot-profile.json`, with which even the first boot is " +
				"prefetched. Without it, that boot records one.",
		},
		"headers": {
			Type: schema.TypeMap, Optional: true, Sensitive: true, Elem: textElements(nil),
			Description: "HTTP headers for the download, such as `Authorization`.",
		},
		"owner": {
			Type: schema.TypeString, Optional: true,
			Description: "The id of the project that the image belongs to.",
		},
		"private": {
			Type: schema.TypeBool, Optional: true, Default: false,
			Description: "Whether it deploys only to nodes that its `owner` owns or leases.",
		},
	})
	return &schema.Resource{
		Description: "A whole-disk UEFI image in the image service. With it imported ahead, an instance's first " +
			"boot waits for no download.",
		Schema:        attributes,
		Timeouts:      timeouts(time.Hour, readTimeout, 10*time.Minute),
		CustomizeDiff: planImage,
		CreateContext: createImage,
		ReadContext:   withImages("Cannot read the image", readImage),
		UpdateContext: keepingState(withImages("Cannot change the image", updateImage)),
		DeleteContext: withImages("Cannot delete the image",
			func(ctx context.Context, d *schema.ResourceData, client *imageservice.Client) error {
				return client.Delete(ctx, d.Id())
			}),
		Importer: importer(func(_ context.Context, d *schema.ResourceData, _ *session) error {
			d.SetId(strings.TrimPrefix(d.Id(), imageScheme))
			return nil
		}),
	}
}

func judgeImageSource(source string) error {
	switch scheme(source) {
	case "http", "https":
		return judgeWebURL(source)
	case "oci":
		return nil
	case "":
		if source != "" {
			return nil
		}
	}
	return errors.New("give an http://, https:// or oci:// URL, or the path of a local file")
}

// wasNotRead tells whether the image came by `terraform import`, which cannot read the attribute.
func wasNotRead(_, _, _ string, d *schema.ResourceData) bool {
	source, _ := d.GetChange("source")
	return source == "" && d.Id() != ""
}

func parseProfile(text string) (profile imageservice.Profile, err error) {
	if json.Unmarshal([]byte(withoutBOM(text)), &profile) != nil || profile.Chunks == nil {
		err = errors.New(`this is no boot profile: give the file's content, by file("boot-profile.json")`)
	}
	return profile, err
}

func sendProfile(ctx context.Context, d *schema.ResourceData, client *imageservice.Client) error {
	text := configuredText(d, "boot_profile")
	if text == "" || !d.HasChange("boot_profile") {
		return nil
	}
	profile, err := parseProfile(text)
	if err != nil {
		return err
	}
	return client.SetProfile(ctx, d.Id(), profile)
}

// isSameContent trusts the checksum of an image that came by `terraform import`, unless the service
// knows better.
func isSameContent(_, old, wanted string, d *schema.ResourceData) bool {
	known := texts(d.Get("checksums"))
	digest, err := parseDigest(wanted)
	if err != nil {
		return old == "" && d.Id() != "" && isWeb(wanted)
	}
	algorithm, _, _ := strings.Cut(digest, ":")
	isComparable := slices.ContainsFunc(known, func(each string) bool { return strings.HasPrefix(each, algorithm+":") })
	return slices.Contains(known, digest) || old == "" && d.Id() != "" && !isComparable
}

func planImage(_ context.Context, d *schema.ResourceDiff, _ any) error {
	source, hasChecksumFile := configuredText(d, "source"), isWeb(configuredText(d, "checksum"))
	switch {
	case d.Get("private").(bool) && d.NewValueKnown("owner") && text(d, "owner") == "":
		return errors.New("a private image needs an `owner`")
	case source != "" && scheme(source) == "" && hasChecksumFile:
		return errors.New("the `checksum` of a local file is a digest: use filesha256()")
	case d.Id() != "" && hasChecksumFile && isPlanned(d, "source"):
		return d.ForceNew("source")
	case d.Id() == "" && d.NewValueKnown("name"):
		// Were it unknown, importing a lost image again would replace every instance of it.
		return d.SetNew("image_source", imageScheme+text(d, "name"))
	}
	return nil
}

func createImage(ctx context.Context, d *schema.ResourceData, meta any) diag.Diagnostics {
	const summary = "Cannot import the image"
	client, err := meta.(*session).images(ctx)
	if err != nil {
		return failure(summary, err)
	}
	request := imageservice.Import{
		Name:     text(d, "name"),
		Source:   text(d, "source"),
		Checksum: normalChecksum(text(d, "checksum")),
		Owner:    text(d, "owner"),
		Private:  d.Get("private").(bool),
		Headers:  map[string]string{},
	}
	for name, value := range d.Get("headers").(object) {
		request.Headers[name] = asText(value)
	}
	earlier, err := client.Image(ctx, request.Name)
	if err != nil && !remote.IsMissing(err) {
		return failure(summary, err)
	}
	isThere := err == nil && earlier.State != imageservice.Failed
	if isThere && (earlier.Owner != request.Owner || earlier.Private != request.Private) {
		return failure(summary, fmt.Errorf("an image called %s exists already, with another owner or privacy: "+
			"import it, or choose another name", request.Name))
	}
	if scheme(request.Source) == "" {
		request.Source = remote.ExpandHome(request.Source)
		err = client.Upload(ctx, request)
	} else {
		err = client.Fetch(ctx, request)
	}
	if err != nil {
		return failure(summary, err)
	}
	d.SetId(request.Name)
	diagnostics := warning("The image has no boot profile", sendProfile(ctx, d, client))
	diagnostics = append(diagnostics, warning("Cannot read the new image", readImage(ctx, d, client))...)
	if isThere {
		diagnostics = append(diagnostics, warning("The image was there already", fmt.Errorf(
			"the service had %s with this content. It is Terraform's now, so a destroy deletes it", request.Name))...)
	}
	return diagnostics
}

func readImage(ctx context.Context, d *schema.ResourceData, client *imageservice.Client) error {
	image, err := client.Image(ctx, d.Id())
	if err != nil && !remote.IsMissing(err) {
		return err
	}
	if !image.IsDeployable() {
		d.SetId("")
		return nil
	}
	facts, known := imageValues(image), texts(d.Get("checksums"))
	isShared := func(digest string) bool { return slices.Contains(known, digest) }
	if len(known) > 0 && len(image.Checksums) > 0 && !slices.ContainsFunc(image.Checksums, isShared) {
		// Somebody has put other content under this name.
		facts["checksum"] = image.Checksums[0]
	}
	return setAll(d, facts)
}

func updateImage(ctx context.Context, d *schema.ResourceData, client *imageservice.Client) error {
	if d.HasChanges("owner", "private") {
		if err := client.SetAccess(ctx, d.Id(), text(d, "owner"), d.Get("private").(bool)); err != nil {
			return err
		}
	}
	if err := sendProfile(ctx, d, client); err != nil {
		return err
	}
	return readImage(ctx, d, client)
}
