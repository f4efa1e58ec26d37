// Package remote holds what the clients of Ironic and of the image service share: errors,
// patience and TLS.
package remote

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"
)

const (
	firstPause   = 100 * time.Millisecond
	longestPause = 3 * time.Second
)

// Refusal is a service's answer to a request that it did not carry out.
type Refusal struct {
	Service string
	Status  int
	Message string
	// Busy says that something holds the object for now.
	Busy bool
}

func (r *Refusal) Error() string {
	return fmt.Sprintf("%s answered %d: %s", r.Service, r.Status, r.Message)
}

// HasStatus tells whether err is a refusal with that HTTP status.
func HasStatus(err error, status int) bool {
	refusal, ok := errors.AsType[*Refusal](err)
	return ok && refusal.Status == status
}

// IsMissing tells whether the object does not exist, or is hidden from the caller.
func IsMissing(err error) bool {
	return HasStatus(err, http.StatusNotFound)
}

// IsPassing tells whether the same request may succeed later.
func IsPassing(err error) bool {
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		switch refusal.Status {
		case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable,
			http.StatusGatewayTimeout:
			return true
		}
		return refusal.Busy
	}
	_, isUnanswered := errors.AsType[*url.Error](err)
	_, isUntrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return isUnanswered && !isUntrusted
}

// Poll calls probe, less and less often, until it is done or fails or the context ends.
func Poll(ctx context.Context, probe func() (done bool, err error)) error {
	for pause := firstPause; ; pause = min(pause*3/2, longestPause) {
		done, err := probe()
		if done || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ended(ctx)
		case <-time.After(pause):
		}
	}
}

// Retry repeats a request through locks and outages, for as long as the context lasts.
func Retry(ctx context.Context, request func() error) error {
	var obstacle error
	err := Poll(ctx, func() (bool, error) {
		switch err := request(); {
		case err != nil && ctx.Err() != nil:
			return false, ended(ctx)
		case IsPassing(err):
			obstacle = err
			return false, nil
		default:
			obstacle = nil
			return true, err
		}
	})
	if err != nil && obstacle != nil {
		return fmt.Errorf("%w, and the last try gave: %v", err, obstacle)
	}
	return err
}

// The ways in which a wait ends early.
var (
	ErrTimeout     = errors.New("the time that `timeouts` allows ran out")
	ErrInterrupted = errors.New("the run was interrupted")
)

func ended(ctx context.Context) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return ErrTimeout
	}
	return ErrInterrupted
}

// Lazy makes a value at its first use. A failure is not kept, so the next use tries again.
func Lazy[T any](create func(context.Context) (*T, error)) func(context.Context) (*T, error) {
	var value *T
	turn := make(chan struct{}, 1)
	return func(ctx context.Context) (*T, error) {
		select {
		case turn <- struct{}{}:
			defer func() { <-turn }()
		case <-ctx.Done():
			return nil, ended(ctx)
		}
		var err error
		if value == nil {
			value, err = create(ctx)
		}
		return value, err
	}
}
