"""A destination whose BMC applies Secure Boot only by booting the machine."""

from unittest import mock

import sushy

from lostwax_ironic import secure_boot


def test_the_boot_that_applies_it_does_not_begin_the_migration(resident):
    a, b, booted = resident.a, resident.b, []
    a.set(instance_info={**a.node.instance_info, "capabilities": {"secure_boot": "true"}})
    system = b.bmc.system
    switch = system.reset_system.side_effect

    def reset(value):
        switch(value)
        if value is sushy.ResetType.ON:
            assert (b.bmc.cd.inserted, b.bmc.override[0]) == (True, "Cd")
            booted.append(resident.media[-1])
            system.secure_boot.enabled = True

    system.reset_system.side_effect = reset
    with mock.patch.object(secure_boot, "check_trust", autospec=True):
        resident.ask()
    first, second = booted
    assert first == "version = 1\nmode = check\n"
    assert resident.images.latest.destination in second
    resident.images.commit()
    resident.poll()
    resident.assert_moved()
