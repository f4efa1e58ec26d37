import pytest
from ironic.common.exception import InvalidParameterValue

from lostwax_ironic import root_device


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, {}),
        ({"serial": "QM001", "size": 8}, {"serial": "qm001", "size": 8}),
        ({"wwn": "s== 0x5000C5", "size": "== 8"}, {"wwn": "0x5000c5", "size": 8}),
        ({"model": "Big Disk 50%/2"}, {"model": "big disk 50%/2"}),
    ],
)
def test_exact_hints(node, given, expected):
    node.properties = {"root_device": given}
    assert root_device.hints(node) == expected


def test_the_instance_overrides_the_node(node):
    node.properties = {"root_device": {"rotational": False}}
    node.set_instance_info("root_device", {"size": 8})
    assert root_device.hints(node) == {"size": 8}


@pytest.mark.parametrize(
    ("given", "text"),
    [
        ({"name": "/dev/sda"}, "hint 'name'"),
        ({"serial": "a", "rotational": False}, "hint 'rotational'"),
        ({"size": ">= 8"}, "operators in the root device hint 'size'"),
        ({"size": "= 8"}, "operators"),
        ({"serial": "<or> a <or> b"}, "operators"),
        ({"model": "<in> disk"}, "operators"),
        ({"size": "big"}, "not an integer"),
        ({"colour": "red"}, "colour"),
    ],
)
def test_hints_that_cannot_be_honoured(node, given, text):
    node.properties = {"root_device": given}
    with pytest.raises(InvalidParameterValue, match=text):
        root_device.hints(node)
