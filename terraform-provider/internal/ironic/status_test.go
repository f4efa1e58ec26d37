package ironic

import "testing"

func TestMilestones(t *testing.T) {
	for status, want := range map[Status][2]bool{
		{}:                                    {true, true},
		{State: "copying"}:                    {false, false},
		{State: "failed"}:                     {false, false},
		{State: "leaving"}:                    {true, false},
		{State: "resident"}:                   {true, false},
		{State: "done", Hypervisor: "stayed"}: {true, false},
		{State: "done", Hypervisor: "left"}:   {true, true},
	} {
		if got := [2]bool{status.HasReached(Copied), status.HasReached(BareMetal)}; got != want {
			t.Errorf("%+v is copied and on bare metal: %v", status, got)
		}
	}
}

func TestAWaitEndsOnlyIfItIsHopeless(t *testing.T) {
	for _, each := range []struct {
		state, setting string
		value          any
		isHopeless     bool
	}{
		{state: "copying"},
		{state: "paused", isHopeless: true},
		{state: "paused", setting: "background_copy", value: true},
		{state: "resident", isHopeless: true},
		{state: "resident", setting: "policy", value: "Vanish"},
		{state: "failed", isHopeless: true},
	} {
		var node Node
		node.ProvisionState = "active"
		node.Properties = map[string]any{"lostwax_status": map[string]any{"state": each.state, "percent": nil}}
		node.InstanceInfo = map[string]any{settingPrefix + each.setting: each.value}
		if err := node.obstacle(); (err != nil) != each.isHopeless {
			t.Errorf("%+v: %v", each, err)
		}
	}
}
