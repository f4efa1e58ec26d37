// Package ironic takes nodes and instances through Ironic's API and its state machine. It knows
// nothing of Terraform's schemas.
package ironic

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"
	"github.com/gophercloud/gophercloud/v2/openstack/utils"

	"terraform-provider-lostwax/internal/remote"
)

// The minor versions of Ironic's API that this package speaks.
const (
	// OldestVersion is the first with service steps.
	OldestVersion = 87
	NewestVersion = 110
)

const (
	contactTimeout = time.Minute
	answerTimeout  = 3 * time.Minute
	longestMessage = 1000
)

// Client is a session with Ironic. It is safe for concurrent use.
type Client struct {
	api *gophercloud.ServiceClient
	// network is Neutron, or nil if the catalog has none.
	network *gophercloud.ServiceClient
	// project is empty without Keystone, and in the system's scope.
	project string
	orphans orphans
}

// Connect logs in and agrees on a microversion. It does not retry: a first failure is most often
// a wrong address.
func Connect(ctx context.Context, login Login) (*Client, error) {
	ctx, cancel := context.WithTimeout(ctx, contactTimeout)
	defer cancel()
	method, err := login.method()
	if err != nil {
		return nil, err
	}
	transport, err := login.TLS().Transport()
	if err != nil {
		return nil, err
	}
	transport.ResponseHeaderTimeout = answerTimeout

	session := &gophercloud.ProviderClient{}
	if method == Keystone {
		if session, err = openstack.NewClient(login["auth_url"]); err != nil {
			return nil, fmt.Errorf("auth_url: %w", err)
		}
	}
	session.HTTPClient.Transport = transport
	session.UserAgent.Prepend("terraform-provider-lostwax")
	c := &Client{api: &gophercloud.ServiceClient{ProviderClient: session, Type: "baremetal"}}
	endpoint := login.endpoint()
	switch method {
	case HTTPBasic:
		pair := base64.StdEncoding.EncodeToString([]byte(login["username"] + ":" + login["password"]))
		c.api.MoreHeaders = map[string]string{"Authorization": "Basic " + pair}
	case Keystone:
		if endpoint, err = c.logIn(ctx, login); err != nil {
			return nil, err
		}
	}
	c.api.Endpoint = strings.TrimSuffix(strings.TrimRight(endpoint, "/"), "/v1") + "/v1/"
	if err := c.negotiate(ctx, login["baremetal_api_version"]); err != nil {
		return nil, err
	}
	return c, nil
}

// logIn gets a token from Keystone, and returns Ironic's address.
func (c *Client) logIn(ctx context.Context, login Login) (string, error) {
	session := c.api.ProviderClient
	if err := openstack.Authenticate(ctx, session, login.authOptions()); err != nil {
		return "", fmt.Errorf("cannot log in at %s: %w", login["auth_url"], translate("Keystone", err))
	}
	if token, ok := session.GetAuthResult().(interface {
		ExtractProject() (*tokens.Project, error)
	}); ok {
		if project, _ := token.ExtractProject(); project != nil {
			c.project = project.ID
		}
	}
	if network, err := openstack.NewNetworkV2(session, login.endpointOptions()); err == nil {
		c.network = network
	}
	if endpoint := login.endpoint(); endpoint != "" {
		return endpoint, nil
	}
	listed, err := openstack.NewBareMetalV1(session, login.endpointOptions())
	if err != nil {
		return "", fmt.Errorf("cannot find Ironic in Keystone's catalog: check `region`, `interface` "+
			"and the project, or set `endpoint`: %w", err)
	}
	return listed.Endpoint, nil
}

func (c *Client) negotiate(ctx context.Context, pinned string) error {
	var root struct {
		Version struct {
			Oldest string `json:"min_version"`
			Newest string `json:"version"`
		} `json:"version"`
	}
	if _, err := c.api.Get(ctx, c.api.Endpoint, &root, nil); err != nil {
		return fmt.Errorf("cannot reach Ironic at %s: %w", c.api.Endpoint, translate("Ironic", err))
	}
	_, oldest, errOldest := utils.ParseMicroversion(root.Version.Oldest)
	_, newest, errNewest := utils.ParseMicroversion(root.Version.Newest)
	if errOldest != nil || errNewest != nil {
		return fmt.Errorf("%s names no microversions, so it is not Ironic's API", c.api.Endpoint)
	}
	chosen := min(newest, NewestVersion)
	// OS_BAREMETAL_API_VERSION is often "1" or "latest", which leave the choice to the client.
	if _, minor, err := utils.ParseMicroversion(pinned); err == nil {
		chosen = minor
	}
	if chosen < max(oldest, OldestVersion) || chosen > newest {
		return fmt.Errorf("cannot use version 1.%d of Ironic's API: the server has 1.%d to 1.%d, and "+
			"the provider needs 1.%d or later", chosen, oldest, newest, OldestVersion)
	}
	c.api.Microversion = fmt.Sprintf("1.%d", chosen)
	return nil
}

// retry makes a request to Ironic, through locks and outages.
func retry(ctx context.Context, request func() error) error {
	return remote.Retry(ctx, func() error { return translate("Ironic", request()) })
}

// send is retry for a request that gophercloud has no function for. The answer may be nil.
func (c *Client) send(ctx context.Context, method string, body, answer any, path ...string) error {
	return retry(ctx, func() error {
		_, err := c.api.Request(ctx, method, c.api.ServiceURL(path...), &gophercloud.RequestOpts{
			JSONBody:     body,
			JSONResponse: answer,
			OkCodes:      []int{http.StatusOK, http.StatusCreated, http.StatusAccepted, http.StatusNoContent},
		})
		return err
	})
}

// list reads every page of a collection. It takes only the marker from Ironic's link to the next,
// whose host is often wrong behind a proxy.
func list[T any](ctx context.Context, c *Client, key, path string, filter url.Values) ([]T, error) {
	var all []T
	query := url.Values{}
	maps.Copy(query, filter)
	for {
		var page map[string]json.RawMessage
		if err := c.send(ctx, http.MethodGet, nil, &page, path+"?"+query.Encode()); err != nil {
			return nil, err
		}
		var items []T
		if err := json.Unmarshal(page[key], &items); err != nil {
			return nil, fmt.Errorf("cannot read Ironic's list of %s: %w", key, err)
		}
		all = append(all, items...)
		var link string
		if json.Unmarshal(page["next"], &link) != nil || link == "" {
			return all, nil
		}
		next, err := url.Parse(link)
		if err != nil || next.Query().Get("marker") == query.Get("marker") {
			return nil, fmt.Errorf("the list of %s does not advance at %q", key, link)
		}
		query.Set("marker", next.Query().Get("marker"))
	}
}

// A 409 with one of these passes. Ironic gives the same status to duplicates and wrong states.
var busyWords = []string{"is locked by host", "state transition is in progress", "Try again later"}

// An Ironic on SQLite fails with this when two writes meet, and has then written nothing.
const databaseBusy = "database is locked"

// translate turns gophercloud's dump of an answer into the service's own words.
func translate(service string, err error) error {
	if again, ok := errors.AsType[*gophercloud.ErrErrorAfterReauthentication](err); ok {
		err = again.ErrOriginal
	}
	if failed, ok := errors.AsType[*gophercloud.ErrUnableToReauthenticate](err); ok {
		service, err = "Keystone", failed.ErrReauth
	}
	answer, ok := errors.AsType[gophercloud.ErrUnexpectedResponseCode](err)
	if !ok {
		return err
	}
	refusal := &remote.Refusal{Service: service, Status: answer.Actual, Message: faultString(answer.Body)}
	refusal.Busy = answer.Actual == http.StatusConflict && mentions(refusal.Message, busyWords...) ||
		answer.Actual == http.StatusInternalServerError && mentions(refusal.Message, databaseBusy)
	return refusal
}

func mentions(message string, phrases ...string) bool {
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(message, phrase) })
}

func faultString(body []byte) string {
	var envelope struct {
		Fault        string          `json:"faultstring"`
		Ironic       json.RawMessage `json:"error_message"`
		Error        struct{ Message string }
		NeutronError struct{ Message string }
	}
	if json.Unmarshal(body, &envelope) == nil {
		if envelope.Ironic != nil {
			// Ironic wraps its fault in a string of JSON.
			var inner string
			if json.Unmarshal(envelope.Ironic, &inner) == nil {
				return faultString([]byte(inner))
			}
			return faultString(envelope.Ironic)
		}
		if text := cmp.Or(envelope.Fault, envelope.Error.Message, envelope.NeutronError.Message); text != "" {
			return text
		}
	}
	return strings.ToValidUTF8(strings.TrimSpace(string(body[:min(len(body), longestMessage)])), "")
}

func ignoreMissing(err error) error {
	if remote.IsMissing(err) {
		return nil
	}
	return err
}
