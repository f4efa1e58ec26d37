package ironic

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-uuid"

	"terraform-provider-lostwax/internal/remote"
)

// Terraform records an instance only when its creation ends, so one that is killed forgets it.
// Until then the allocation has these keys in its extra, and its holder keeps changing the pulse.
// The next apply takes up an allocation of the same name whose pulse has stopped. One whose pulse
// goes on is another workspace's.
const (
	markName   = "terraform_name"
	markDigest = "terraform_digest"
	markPulse  = "terraform_pulse"

	pulseInterval = 5 * time.Second
	deadAfter     = 6 * pulseInterval
)

// allocationPatience is far longer than a conductor takes that is still at work on an allocation.
const allocationPatience = 20 * time.Second

var errTakenOver = errors.New("this run was silent for so long that another has taken its instance up")

type allocation struct {
	UUID          string         `json:"uuid"`
	State         string         `json:"state"`
	NodeUUID      string         `json:"node_uuid"`
	LastError     string         `json:"last_error"`
	Owner         string         `json:"owner"`
	ResourceClass string         `json:"resource_class"`
	Traits        []string       `json:"traits"`
	Candidates    []string       `json:"candidate_nodes"`
	Extra         map[string]any `json:"extra"`
}

func (c *Client) allocation(ctx context.Context, id string) (allocation, error) {
	var found allocation
	err := c.send(ctx, http.MethodGet, nil, &found, "allocations", id)
	return found, err
}

func (c *Client) changeAllocation(ctx context.Context, id string, changes Changes) error {
	return c.send(ctx, http.MethodPatch, changes.patch(), nil, "allocations", id)
}

func (c *Client) unmark(ctx context.Context, id string) error {
	return c.changeAllocation(ctx, id, Changes{
		Key("extra", markName): nil, Key("extra", markDigest): nil, Key("extra", markPulse): nil,
	})
}

// orphans are the marked allocations as they were before this process made any.
type orphans struct {
	sync.Mutex
	listed     time.Time
	candidates []allocation
}

// nextCandidate returns an allocation that may be this instance's. One of the same specification
// is handed out once. Those of the same name alone stay for a sibling that fits them better.
func (c *Client) nextCandidate(ctx context.Context, spec Spec, skipped []string) (*allocation, error) {
	pool := &c.orphans
	pool.Lock()
	defer pool.Unlock()
	if pool.listed.IsZero() {
		all, err := list[allocation](ctx, c, "allocations", "allocations", url.Values{"fields": {"uuid,owner,extra"}})
		if err != nil {
			return nil, err
		}
		pool.listed = time.Now()
		pool.candidates = slices.DeleteFunc(all, func(a allocation) bool {
			return a.Owner != c.project || a.Extra[markPulse] == nil
		})
	}
	if at := slices.IndexFunc(pool.candidates, spec.fits); at >= 0 {
		candidate := pool.candidates[at]
		pool.candidates = slices.Delete(pool.candidates, at, at+1)
		return &candidate, nil
	}
	for _, candidate := range pool.candidates {
		if candidate.Extra[markName] == spec.Name && !slices.Contains(skipped, candidate.UUID) {
			return &candidate, nil
		}
	}
	return nil, nil
}

// findOrphan returns an allocation that a killed run left for this instance, if there is one.
func (c *Client) findOrphan(ctx context.Context, spec Spec) (*allocation, error) {
	var skipped []string
	for {
		candidate, err := c.nextCandidate(ctx, spec, skipped)
		if candidate == nil {
			return nil, err
		}
		patience := deadAfter
		if !spec.fits(*candidate) {
			patience += pulseInterval // A sibling that it fits goes first.
		}
		var now allocation
		isSilent := func() bool { return Text(now.Extra, markPulse) == Text(candidate.Extra, markPulse) }
		err = remote.Poll(ctx, func() (bool, error) {
			isDue := time.Since(c.orphans.listed) >= patience
			now, err = c.allocation(ctx, candidate.UUID)
			return isDue || !isSilent(), ignoreMissing(err)
		})
		if err != nil {
			return nil, err
		}
		if isSilent() {
			return &now, nil
		}
		skipped = append(skipped, candidate.UUID)
	}
}

// A claim is an allocation that this process holds, and Terraform does not know of yet.
type claim struct {
	client *Client
	id     string
	token  string
	// stop ends the pulse, and returns when it has.
	stop func()
}

func (c *Client) newClaim(id string) *claim {
	return &claim{client: c, id: id, token: rand.Text(), stop: func() {}}
}

func (cl *claim) pulse() string {
	return fmt.Sprint(cl.token, " ", time.Now().UTC().Format(time.RFC3339Nano))
}

func (cl *claim) beat(ctx context.Context) error {
	return cl.client.changeAllocation(ctx, cl.id, Changes{Key("extra", markPulse): cl.pulse()})
}

// check fails if the allocation has passed to somebody else.
func (cl *claim) check(ctx context.Context) error {
	now, err := cl.client.allocation(ctx, cl.id)
	if err == nil && !strings.HasPrefix(Text(now.Extra, markPulse), cl.token) {
		return errTakenOver
	}
	return err
}

// start keeps the pulse going, also past the end of ctx, until stop is called.
func (cl *claim) start(ctx context.Context) {
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			select {
			case <-stopping:
				return
			case <-time.After(pulseInterval):
			}
			// A beat that is missed does no harm, and the next one is the retry.
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), deadAfter)
			if cl.check(ctx) == nil {
				_ = cl.beat(ctx)
			}
			cancel()
		}
	}()
	// It lets a beat finish: one that was cancelled could still land, and mark the allocation again.
	cl.stop = sync.OnceFunc(func() {
		close(stopping)
		<-stopped
	})
}

// keep makes the allocation one that no other apply takes up.
func (cl *claim) keep(ctx context.Context) error {
	cl.stop()
	if err := cl.check(ctx); err != nil {
		return err
	}
	return cl.client.unmark(ctx, cl.id)
}

// allocate reserves a node. The allocation exists, or may, whenever the claim is not nil.
func (c *Client) allocate(ctx context.Context, spec Spec, wanted Placement) (*claim, allocation, error) {
	id, err := uuid.GenerateUUID()
	if err != nil {
		return nil, allocation{}, err
	}
	cl := c.newClaim(id)
	body := map[string]any{
		"uuid":           id,
		"resource_class": wanted.ResourceClass,
		"traits":         append([]string{}, wanted.Traits...),
		"extra":          map[string]any{markName: spec.Name, markDigest: spec.digest(id), markPulse: cl.pulse()},
	}
	if wanted.Node != "" {
		body["candidate_nodes"] = []string{wanted.Node}
	}
	made, err := c.reserve(ctx, id, body)
	if err == nil {
		cl.start(ctx)
	}
	return cl, made, err
}

// reserve makes the allocation with that UUID, and waits for its node. It may exist after a failure.
func (c *Client) reserve(ctx context.Context, id string, body map[string]any) (allocation, error) {
	var made allocation
	err := remote.Poll(ctx, func() (bool, error) {
		// A conflict means that an earlier try arrived, and only its answer was lost.
		if err := c.send(ctx, http.MethodPost, body, nil, "allocations"); err != nil && !remote.HasStatus(err, http.StatusConflict) {
			return false, err
		}
		began := time.Now()
		err := remote.Poll(ctx, func() (_ bool, err error) {
			made, err = c.allocation(ctx, id)
			return made.State != "allocating" || time.Since(began) > allocationPatience, err
		})
		switch {
		case err != nil || made.State == "active":
			return true, err
		case made.State == "allocating", mentions(made.LastError, "could not reserve any", "filtered out", databaseBusy):
			// The nodes that fit were locked or went to others, or the conductor could not save its choice.
			return false, ignoreMissing(c.send(ctx, http.MethodDelete, nil, nil, "allocations", id))
		default:
			return false, errors.New("Ironic found no node: " + made.LastError)
		}
	})
	return made, err
}
