import pytest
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
