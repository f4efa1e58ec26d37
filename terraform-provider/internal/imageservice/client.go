// Package imageservice is a client of lostwax-images.
package imageservice

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"terraform-provider-lostwax/internal/remote"
)

const (
	contactTimeout = time.Minute
	longestMessage = 4096
)

// Image is the service's record of one.
type Image struct {
	Name      string   `json:"name"`
	State     string   `json:"state"`
	Error     string   `json:"error"`
	Size      int      `json:"size"`
	DataBytes int      `json:"data_bytes"`
	Checksums []string `json:"checksums"`
	Format    string   `json:"format"`
	Owner     string   `json:"owner"`
	Private   bool     `json:"private"`
}

// The states in which an image's import has ended.
const (
	Ready  = "ready"
	Failed = "failed"
)

// IsDeployable also holds during a repair, which shows as an import.
func (i Image) IsDeployable() bool {
	return i.State == Ready || i.DataBytes > 0
}

// Import asks for an image. Its Source is a URL for Fetch, and a path for Upload.
type Import struct {
	Name     string            `json:"name"`
	Source   string            `json:"source"`
	Checksum string            `json:"checksum,omitempty"`
	Owner    string            `json:"owner,omitempty"`
	Private  bool              `json:"private"`
	Headers  map[string]string `json:"headers,omitempty"`
}

// Client is a session with the service. It is safe for concurrent use.
type Client struct {
	address, token string
	http           http.Client
}

// Connect checks that the service answers. It does not retry: a first failure is most often a
// wrong address.
func Connect(ctx context.Context, address, token string, tls remote.TLS) (*Client, error) {
	if address == "" {
		return nil, errors.New("the provider does not know where the image service is: " +
			"set `image_service_url` or LOSTWAX_IMAGES_URL")
	}
	transport, err := tls.Transport()
	if err != nil {
		return nil, err
	}
	c := &Client{
		address: strings.TrimSuffix(strings.TrimRight(address, "/"), "/v1"),
		// A token that was read from a file has that file's line ending, and may have a BOM.
		token: strings.Trim(token, "\ufeff \t\r\n"),
		http:  http.Client{Transport: transport},
	}
	ctx, cancel := context.WithTimeout(ctx, contactTimeout)
	defer cancel()
	if err := c.once(ctx, http.MethodGet, "/healthz", nil, nil); err != nil {
		return nil, fmt.Errorf("cannot reach the image service at %s: %w", c.address, err)
	}
	return c, nil
}

// once sends a file as it is, and any other body as JSON.
func (c *Client) once(ctx context.Context, method, path string, body, answer any) error {
	request, err := http.NewRequestWithContext(ctx, method, c.address+path, nil)
	if err != nil {
		return err
	}
	if file, isFile := body.(*io.SectionReader); isFile {
		request.Body, request.ContentLength = io.NopCloser(file), file.Size()
		request.Header.Set("Content-Type", "application/octet-stream")
		// A refusal then comes before the file is sent, and not as a broken connection.
		request.Header.Set("Expect", "100-continue")
	} else if body != nil {
		text, err := json.Marshal(body)
		if err != nil {
			return err
		}
		request.Body, request.ContentLength = io.NopCloser(bytes.NewReader(text)), int64(len(text))
		request.Header.Set("Content-Type", "application/json")
	}
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		return refusal(response)
	}
	if answer == nil {
		return nil
	}
	return json.NewDecoder(response.Body).Decode(answer)
}

func refusal(response *http.Response) error {
	text, _ := io.ReadAll(io.LimitReader(response.Body, longestMessage))
	var body struct{ Error string }
	_ = json.Unmarshal(text, &body) // A proxy answers in its own way.
	message := cmp.Or(body.Error, strings.ToValidUTF8(string(text), ""))
	if response.StatusCode == http.StatusUnauthorized {
		message += " (see `image_service_token` or LOSTWAX_IMAGES_TOKEN)"
	}
	return &remote.Refusal{
		Service: "the image service",
		Status:  response.StatusCode,
		Message: message,
		// An import ends, and the driver revokes a destroyed instance's deployment in its own time.
		Busy: response.StatusCode == http.StatusConflict && response.Request.Method == http.MethodDelete,
	}
}

func (c *Client) send(ctx context.Context, method, path string, body, answer any) error {
	return remote.Retry(ctx, func() error { return c.once(ctx, method, path, body, answer) })
}

func imagePath(name string) string {
	return "/v1/images/" + url.PathEscape(name)
}

// Image reads one.
func (c *Client) Image(ctx context.Context, name string) (Image, error) {
	var image Image
	err := c.send(ctx, http.MethodGet, imagePath(name), nil, &image)
	return image, err
}

// Images lists those that can be deployed, by name. An empty owner stands for any. A damaged
// record is an error: left out, its image would look deleted to a plan.
func (c *Client) Images(ctx context.Context, owner string) ([]Image, error) {
	query := url.Values{}
	if owner != "" {
		query.Set("owner", owner)
	}
	var answer struct {
		Images  []Image
		Damaged []struct{ Problem string }
	}
	if err := c.send(ctx, http.MethodGet, "/v1/images?"+query.Encode(), nil, &answer); err != nil {
		return nil, err
	}
	if len(answer.Damaged) > 0 {
		return nil, errors.New(answer.Damaged[0].Problem)
	}
	return slices.DeleteFunc(answer.Images, func(i Image) bool { return !i.IsDeployable() }), nil
}

// Fetch has the service download an image, and waits for it.
func (c *Client) Fetch(ctx context.Context, request Import) error {
	return c.await(ctx, request.Name, func() error {
		return c.send(ctx, http.MethodPost, "/v1/images", request, nil)
	})
}

// Upload sends a file, and waits for its import.
func (c *Client) Upload(ctx context.Context, request Import) error {
	file, err := os.Open(request.Source)
	if err != nil {
		return err
	}
	defer file.Close()
	facts, err := file.Stat()
	if err != nil {
		return err
	}
	query := url.Values{"private": {strconv.FormatBool(request.Private)}}
	for name, value := range map[string]string{"checksum": request.Checksum, "owner": request.Owner} {
		if value != "" {
			query.Set(name, value)
		}
	}
	return c.await(ctx, request.Name, func() error {
		return remote.Retry(ctx, func() error {
			content := io.NewSectionReader(file, 0, facts.Size())
			return c.once(ctx, http.MethodPut, imagePath(request.Name)+"?"+query.Encode(), content, nil)
		})
	})
}

// await starts an import, again if a restart of the service has lost it, and waits for its end.
func (c *Client) await(ctx context.Context, name string, start func() error) (err error) {
	defer func() {
		if err == nil || ctx.Err() != nil {
			return
		}
		// Nobody else would remove the record of the failure.
		if image, _ := c.Image(ctx, name); image.State == Failed {
			err = errors.Join(err, c.Delete(ctx, name))
		}
	}()
	if err := start(); err != nil {
		return err
	}
	return remote.Poll(ctx, func() (bool, error) {
		image, err := c.Image(ctx, name)
		switch {
		case remote.IsMissing(err):
			return false, start()
		case image.State == Failed:
			return false, errors.New("the import failed: " + image.Error)
		}
		return image.State == Ready, err
	})
}

// SetAccess says who may deploy an image. An empty owner is none.
func (c *Client) SetAccess(ctx context.Context, name, owner string, private bool) error {
	body := map[string]any{"owner": nil, "private": private}
	if owner != "" {
		body["owner"] = owner
	}
	return c.send(ctx, http.MethodPatch, imagePath(name), body, nil)
}

// Profile is the order in which a boot reads an image's chunks.
type Profile struct {
	Chunks []uint32 `json:"chunks"`
}

// SetProfile gives an image a boot profile.
func (c *Client) SetProfile(ctx context.Context, name string, profile Profile) error {
	return c.send(ctx, http.MethodPut, imagePath(name)+"/profile", profile, nil)
}

// Delete removes an image, once no deployment uses it.
func (c *Client) Delete(ctx context.Context, name string) error {
	if err := c.send(ctx, http.MethodDelete, imagePath(name), nil, nil); !remote.IsMissing(err) {
		return err
	}
	return nil
}
