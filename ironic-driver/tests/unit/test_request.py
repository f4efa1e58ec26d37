from unittest import mock

import pytest
from ironic.common.exception import InvalidParameterValue

from lostwax_ironic import request


@pytest.mark.parametrize(
    ("field", "value", "text"),
    [
        ("properties", {"capabilities": "boot_mode:bios"}, "BIOS boot mode"),
        ("instance_info", {"capabilities": {"boot_mode": "bios"}}, "BIOS boot mode"),
        ("properties", {"cpu_arch": "aarch64"}, "aarch64"),
        ("instance_info", {"image_type": "partition"}, "partition images"),
        ("instance_info", {"image_type": None, "kernel": "http://a.test/k"}, "partition images"),
        ("instance_info", {"lostwax_background_copy": "maybe"}, "true or false"),
        ("target_raid_config", {"logical_disks": [{"controller": "software"}]}, "software RAID"),
    ],
)
def test_refusals_name_the_feature(task, field, value, text):
    request.validate(task)
    task.node[field] = {**(task.node[field] or {}), **value}
    with pytest.raises(InvalidParameterValue, match=text):
        request.validate(task)


def test_a_node_that_cannot_be_powered_off_is_refused(task):
    task.node.disable_power_off = True
    with pytest.raises(InvalidParameterValue, match="disable_power_off"):
        request.validate(task)


def test_boot_from_volume_is_refused(task):
    with (
        mock.patch.object(
            task.driver.storage, "should_write_image", autospec=True, return_value=False
        ),
        pytest.raises(InvalidParameterValue, match="booting from a volume"),
    ):
        request.validate(task)
