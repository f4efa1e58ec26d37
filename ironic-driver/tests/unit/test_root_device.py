import pytest
from ironic.common.exception import InvalidParameterValue

from lostwax_ironic import root_device


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, {}),
        ({"serial": "QM001", "size": 8}, {"serial": "s== qm001", "size": "== 8"}),
        ({"model": "Big Disk 50%/2"}, {"model": "s== big disk 50%/2"}),
        ({"model": "<in> 50%20"}, {"model": "<in> 50%20"}),
        ({"wwn": "<or> 0x5C <or> eui.01"}, {"wwn": "<or> 0x5c <or> eui.01"}),
        ({"size": ">=8", "rotational": "No"}, {"size": ">=8", "rotational": False}),
        ({"size": "<range-in> ( 8 9 ]"}, {"size": "<range-in> ( 8 9 ]"}),
        ({"tran": "s!= NVMe"}, {"tran": "s!= nvme"}),
        ({"by_path": "/dev/disk/by-path/pci-0:1"}, {"by_path": "s== /dev/disk/by-path/pci-0:1"}),
    ],
)
def test_hints_go_out_as_ironic_reads_them(node, given, expected):
    node.properties = {"root_device": given}
    assert root_device.hints(node) == expected


def test_the_instance_overrides_the_node(node):
    node.properties = {"root_device": {"name": "/dev/sda"}}
    node.set_instance_info("root_device", {"size": 8})
    assert root_device.hints(node) == {"size": "== 8"}


@pytest.mark.parametrize(
    ("given", "text"),
    [
        ({"name": "/dev/sda"}, "'name', because Linux names .* by serial, .*by_path"),
        ({"serial": "a", "hctl": "1:0:0:0"}, "'hctl', because"),
        ({"wwn_vendor_extension": "0x1"}, "no ATA or NVMe disk"),
        ({"colour": "red"}, "colour"),
        ({"size": "big"}, "not an integer"),
        ({"size": "s== 8"}, "operator s==, but takes only =="),
        ({"serial": ">= 8"}, "operator >=, but takes only s=="),
        ({"serial": "s=="}, "properties/root_device/serial is not valid"),
        ({"rotational": "often"}, "not a Boolean"),
        ("/dev/sda", "JSON object"),
    ],
)
def test_hints_that_cannot_be_honoured(node, given, text):
    node.properties = {"root_device": given}
    with pytest.raises(InvalidParameterValue, match=text):
        root_device.hints(node)
