import json

import pytest
from ironic import objects
from ironic.common import context
from ironic.common.exception import InvalidParameterValue

from lostwax_ironic import policy
from lostwax_ironic.errors import ServiceUnreachable


@pytest.mark.parametrize(
    ("name", "option", "field", "expected"),
    [
        ("background_copy", False, None, False),
        ("background_copy", True, "False", False),
        ("boot_profile", False, True, True),
        ("write_interval_ms", None, None, None),
        ("write_interval_ms", 20, None, 20),
        ("write_interval_ms", 20, "0", 0),
        ("busy_share_percent", None, " 100\r\n", 100),
        ("guest_io_threshold", 5, 500, 500),
    ],
)
def test_the_instance_overrides_the_option(node, configure, name, option, field, expected):
    configure("lostwax", **{name: option})
    node.set_instance_info(f"lostwax_{name}", field)
    assert policy.of(node)[name] == expected


@pytest.mark.parametrize("value", [101, -1, "1.5", "5%", "", "1_0", "²", True, [5], "9" * 9999])
def test_a_bad_number_is_refused_with_its_range(node, value):
    node.set_instance_info("lostwax_busy_share_percent", value)
    with pytest.raises(InvalidParameterValue, match=r"percent is .{1,40}, but .* from 0 to 100$"):
        policy.of(node)


def test_only_what_changes_on_a_running_instance_is_sent(copying, service, configure):
    def sent():
        service.api.adjust.reset_mock()
        copying.poll()
        return [call.args[1] for call in service.api.adjust.call_args_list]

    assert sent() == []
    copying.node.set_instance_info("lostwax_write_interval_ms", "50")
    copying.node.set_instance_info("lostwax_background_copy", "false")
    assert sent() == [{"write_interval_ms": 50, "background_copy": False}]
    assert sent() == []

    copying.node.set_instance_info("lostwax_write_interval_ms", None)
    configure("lostwax", busy_share_percent=0)
    assert sent() == [{"write_interval_ms": None, "busy_share_percent": 0}]


def test_a_change_outlasts_an_outage(copying, service):
    service.api.adjust.side_effect = [ServiceUnreachable(url="u", reason="down"), None]
    copying.node.set_instance_info("lostwax_guest_io_threshold", 1)
    for _ in range(3):
        copying.poll()
    assert service.api.adjust.call_count == 2


def test_a_bad_value_is_shown_and_does_not_hold_up_the_end(copying, service):
    copying.node.set_instance_info("lostwax_suspend_interval_ms", "soon")
    copying.poll()
    assert "lostwax_suspend_interval_ms is 'soon'" in copying.node.last_error
    service.api.adjust.assert_not_called()

    service.complete()
    copying.poll()
    assert (copying.phase, copying.node.last_error) == ("complete", None)


def ask(node, source, name, value):
    """Make a wish in the way that the source does."""
    if source == "node":
        node.driver_info = {**node.driver_info, f"lostwax_{name}": value}
    elif source == "instance":
        node.set_instance_info(f"lostwax_{name}", value)
    elif source == "capability":
        node.set_instance_info("capabilities", json.dumps({f"lostwax_{name}": value}))
    else:
        trait = f"CUSTOM_LOSTWAX_{name}_{value}".upper()
        objects.Trait(context.get_admin_context(), node_id=node.id, trait=trait).create()
        node.set_instance_info("traits", [*node.instance_info.get("traits", []), trait])
        node.save()


def holds(node, name):
    setting = policy.running(node).settings[name]
    return setting.value, setting.source, setting.fixed


@pytest.mark.parametrize("flavor", ["trait", "capability"])
def test_each_source_overrides_the_one_before(node, configure, flavor):
    configure("lostwax", busy_share_percent=1)
    seen = [holds(node, "busy_share_percent")[:2]]
    for value, source in enumerate(["node", flavor, "instance"], start=2):
        ask(node, source, "busy_share_percent", value)
        seen.append(holds(node, "busy_share_percent")[:2])
    assert seen == [(1, "config"), (2, "node"), (3, "flavor"), (4, "instance")]


@pytest.mark.parametrize("value", ["resident", " Resident\r\n", "<in> resident", "s== resident"])
def test_a_capability_may_have_the_schedulers_operator(node, value):
    assert not policy.stays_resident(node)
    ask(node, "capability", "policy", value)
    assert policy.stays_resident(node)


def test_a_trait_that_the_node_lacks_does_not_count(node):
    node.set_instance_info("traits", ["CUSTOM_LOSTWAX_POLICY_RESIDENT"])
    assert not policy.stays_resident(node)


@pytest.mark.parametrize(
    ("wishes", "complaint"),
    [
        ([("instance", "policy", "stay")], "lostwax_policy is 'stay', .* vanish or resident"),
        ([("trait", "boot_profile", "maybe")], "trait CUSTOM_LOSTWAX_BOOT_PROFILE_MAYBE is"),
        ([("trait", "policy", "vanish"), ("trait", "policy", "resident")], "contradicts"),
        ([("node", "fixed_settings", "polciy")], "lostwax_fixed_settings is 'polciy', .* all, "),
    ],
)
def test_a_bad_wish_is_refused_by_name(node, wishes, complaint):
    for wish in wishes:
        ask(node, *wish)
    with pytest.raises(InvalidParameterValue, match=complaint):
        policy.of(node)


@pytest.mark.parametrize("source", ["node", "trait", "capability", "instance"])
@pytest.mark.parametrize("listed", [["policy"], ["all"]])
def test_nothing_overrides_what_the_configuration_fixes(node, configure, source, listed):
    configure("lostwax", fixed_settings=listed)
    ask(node, source, "policy", "resident")
    with pytest.raises(InvalidParameterValue, match="must go: the operator has fixed policy"):
        policy.of(node)
    assert holds(node, "policy") == ("vanish", "config", True)


@pytest.mark.parametrize("listed", ["Policy, boot_profile", ["policy"], "all", "mistyped"])
def test_no_tenant_overrides_what_the_node_fixes(node, listed):
    ask(node, "node", "policy", "resident")
    ask(node, "node", "fixed_settings", listed)
    ask(node, "trait", "policy", "vanish")
    ask(node, "instance", "policy", "vanish")
    assert holds(node, "policy") == ("resident", "node", True)


def test_a_wish_for_the_fixed_value_is_no_error(node, configure):
    configure("lostwax", fixed_settings=["background_copy"])
    ask(node, "instance", "background_copy", "yes")
    ask(node, "instance", "write_interval_ms", 7)
    assert policy.of(node).items() >= {"background_copy": True, "write_interval_ms": 7}.items()


def test_a_bad_value_does_not_hold_off_the_operator(copying, service, configure):
    ask(copying.node, "instance", "background_copy", False)
    ask(copying.node, "instance", "write_interval_ms", 9)
    copying.poll()
    ask(copying.node, "instance", "write_interval_ms", "junk")
    copying.node.set_instance_info("capabilities", "{junk")
    configure("lostwax", fixed_settings=["background_copy"])
    copying.poll()
    assert service.api.adjust.call_args.args[1] == {"background_copy": True}
    assert holds(copying.node, "write_interval_ms") == (9, "deployment", False)


def test_a_tenant_slows_the_copy_only_until_the_time_out(copying, service, configure, later):
    configure("lostwax", slow_copy_timeout=1000, busy_share_percent=10)
    ask(copying.node, "instance", "background_copy", False)
    ask(copying.node, "capability", "busy_share_percent", 0)
    copying.poll()
    later(900)
    copying.poll()
    later(101)
    copying.poll()
    assert [call.args[1] for call in service.api.adjust.call_args_list] == [
        {"background_copy": False, "busy_share_percent": 0},
        {"background_copy": True, "busy_share_percent": 10},
    ]
    assert copying.node.last_error is None


def test_a_running_copy_cannot_become_resident(copying, service):
    ask(copying.node, "instance", "policy", "resident")
    copying.poll()
    service.api.adjust.assert_not_called()
    assert "rebuild the node" in copying.node.last_error
    assert holds(copying.node, "policy") == ("vanish", "deployment", False)
