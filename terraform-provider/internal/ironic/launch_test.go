package ironic

import (
	"testing"
	"time"
)

var web = Spec{Name: "web", Placement: Placement{Node: "node-0"}, Info: map[string]any{"image_source": "lostwax://debian"}}

func TestALaunchClearsAWreckAndOutlastsRivals(t *testing.T) {
	f, client := newFake(t, "deploy failed", "")
	f.verdicts = []string{"could not reserve any of 1 suitable nodes", "(sqlite3.OperationalError) database is locked"}
	launch, err := client.Launch(within(t, time.Minute), web)
	if err != nil {
		t.Fatal(err)
	}
	if isOurs, err := launch.Finish(t.Context()); !isOurs || err != nil || f.state != "active" || f.instance != launch.ID {
		t.Fatal(isOurs, err, f.state, f.instance)
	}
}

func TestAFailedLaunchGivesItsNodeBack(t *testing.T) {
	f, client := newFake(t, "available", "")
	f.detours = map[string]string{"deploying": "deploy failed"}
	launch, err := client.Launch(within(t, time.Minute), web)
	wantError(t, err, "did not become active", "the disk is on fire")
	if launch != nil {
		t.Error("the instance would be recorded")
	}
	f.wantFree()
}

func TestAStuckLaunchGivesItsNodeBack(t *testing.T) {
	f, client := newFake(t, "available", "")
	f.detours = map[string]string{"deploying": "wait call-back", "wait call-back": "wait call-back"}
	_, err := client.Launch(within(t, 2*time.Second), web)
	wantError(t, err, "`timeouts` allows ran out")
	f.wantFree()
}

func TestANodeThatCannotBeGivenBackIsRecorded(t *testing.T) {
	f, client := newFake(t, "available", "")
	f.detours = map[string]string{"deploying": "deploy failed", "deleting": "error"}
	launch, err := client.Launch(within(t, time.Minute), web)
	wantError(t, err, "stays in the state as tainted")
	if launch == nil || launch.ID != f.instance {
		t.Errorf("the instance %s would be forgotten", f.instance)
	}
}

func TestAnAllocationThatFindsNoNodeIsRemoved(t *testing.T) {
	f, client := newFake(t, "available", "")
	f.verdicts = []string{"no available nodes match"}
	_, err := client.Launch(within(t, time.Minute), web)
	wantError(t, err, "no available nodes match")
	f.wantFree()
}

func TestTheDigestCoversWhatCannotChangeInPlace(t *testing.T) {
	inPlace, onDisk := web, web
	inPlace.Settings, inPlace.Ports = Settings{"policy": Vanish}, []string{"p"}
	onDisk.UserData = "#cloud-config"
	if digest := web.digest("a"); digest != inPlace.digest("a") || digest == onDisk.digest("a") || digest == web.digest("b") {
		t.Error("an orphan would be matched wrongly")
	}
}

// leaveOrphan is as if a run with that specification had been killed long ago.
func leaveOrphan(f *fake, client *Client, spec Spec) {
	extra := map[string]any{markName: spec.Name, markDigest: spec.digest("o"), markPulse: "last"}
	f.allocations["o"] = map[string]any{"uuid": "o", "node_uuid": "n", "extra": extra}
	client.orphans.listed = time.Now().Add(-time.Hour)
	client.orphans.candidates = []allocation{{UUID: "o", Extra: extra}}
}

func TestAnOrphanIsTakenUp(t *testing.T) {
	eachState(t, []string{"wait call-back", "active", "rescue"}, "o", func(t *testing.T, f *fake, client *Client) {
		leaveOrphan(f, client, web)
		launch, err := client.Launch(within(t, time.Minute), web)
		if err != nil || launch.ID != "o" {
			t.Fatal(launch, err)
		}
		launch.Abandon()
	})
}

func TestAnActiveOrphanWithOtherArgumentsIsNotDestroyed(t *testing.T) {
	f, client := newFake(t, "active", "o")
	leaveOrphan(f, client, Spec{Name: web.Name})
	_, err := client.Launch(within(t, time.Minute), web)
	if wantError(t, err, "Import o"); f.state != "active" {
		t.Error(f.state)
	}
}

func TestAWreckedOrphanMakesWay(t *testing.T) {
	f, client := newFake(t, "deploy failed", "o")
	leaveOrphan(f, client, web)
	launch, err := client.Launch(within(t, time.Minute), web)
	if err != nil || launch.ID == "o" || len(f.allocations) != 1 {
		t.Fatal(launch, err, f.allocations)
	}
	launch.Abandon()
}
