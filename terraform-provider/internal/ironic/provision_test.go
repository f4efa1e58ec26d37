package ironic

import (
	"testing"
	"time"
)

var (
	withInstance = []string{
		"deploying", "wait call-back", "deploy hold", "deploy failed", "active", "deleting", "error",
		"rescuing", "rescue wait", "rescue", "rescue failed", "unrescuing", "unrescue failed",
		"servicing", "service wait", "service hold", "service failed",
	}
	withoutInstance = []string{
		"enroll", "verifying", "manageable", "cleaning", "clean wait", "clean hold", "clean failed",
		"inspecting", "inspect wait", "inspect failed", "adopt failed", "available",
	}
)

// eachState runs the states side by side, since they mostly sleep.
func eachState(t *testing.T, all []string, instance string, test func(*testing.T, *fake, *Client)) {
	t.Parallel()
	for _, state := range all {
		t.Run(state, func(t *testing.T) {
			f, client := newFake(t, state, instance)
			test(t, f, client)
		})
	}
}

func TestAnInstanceIsReleasedFromAnyState(t *testing.T) {
	eachState(t, append([]string{"available"}, withInstance...), "i", func(t *testing.T, f *fake, client *Client) {
		f.allocations["i"] = map[string]any{}
		if err := client.Release(within(t, time.Minute), Instance{ID: "i", NodeUUID: "n"}); err != nil {
			t.Fatal(err)
		}
		f.wantFree()
	})
}

func TestAFreeNodeBecomesAvailableFromAnyState(t *testing.T) {
	eachState(t, append([]string{"deploy failed", "error"}, withoutInstance...), "", func(t *testing.T, _ *fake, client *Client) {
		if node, err := client.Provide(within(t, time.Minute), "n"); err != nil || node.ProvisionState != "available" {
			t.Fatal(node.ProvisionState, err)
		}
	})
}

func TestAFreeNodeIsDeletedFromAnyState(t *testing.T) {
	eachState(t, withoutInstance, "", func(t *testing.T, f *fake, client *Client) {
		if err := client.DeleteNode(within(t, time.Minute), "n"); err != nil || !f.isDeleted {
			t.Fatal(f.state, err)
		}
	})
}

func TestANodeWithAnInstanceIsNeverDeleted(t *testing.T) {
	eachState(t, withInstance, "i", func(t *testing.T, _ *fake, client *Client) {
		wantError(t, client.DeleteNode(within(t, time.Minute), "n"), "has an instance")
	})
}

func TestAnotherTenantsInstanceIsLeftAlone(t *testing.T) {
	f, client := newFake(t, "active", "theirs")
	if err := client.Release(t.Context(), Instance{ID: "ours", NodeUUID: "n"}); err != nil || f.state != "active" {
		t.Fatal(f.state, err)
	}
}

func TestACleaningThatFailsIsNotRepeated(t *testing.T) {
	f, client := newFake(t, "manageable", "")
	f.detours = map[string]string{"cleaning": "clean failed"}
	_, err := client.Provide(within(t, time.Minute), "n")
	wantError(t, err, "did not become available", `"clean failed"`, "the disk is on fire")
}

func TestALockIsOutlasted(t *testing.T) {
	f, client := newFake(t, "active", "i")
	f.busy = 7
	if err := client.Release(within(t, time.Minute), Instance{ID: "i"}); err != nil {
		t.Fatal(err)
	}
	f.wantFree()
}
