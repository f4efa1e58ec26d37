import pytest
from ironic.common import states

from lostwax_ironic import formats, images
from lostwax_ironic.client import Image
from lostwax_ironic.errors import FormatNotPermitted


@pytest.mark.parametrize(
    ("permitted", "name"),
    [("raw", "raw"), ("gpt", "raw"), ("raw", "gpt"), ("vhd", "vpc"), ("qcow2", "QCOW2")],
)
def test_a_format_may_have_several_names(configure, permitted, name):
    configure("conductor", permitted_image_formats=[permitted])
    formats.check(name)
    with pytest.raises(FormatNotPermitted):
        formats.check("vmdk")


def test_a_declared_format_is_refused_at_validation(node, configure):
    node.set_instance_info("image_disk_format", "vmdk")
    with pytest.raises(FormatNotPermitted, match=r"vmdk.*raw, gpt, qcow2, iso"):
        images.source_of(node)

    configure("conductor", disable_deep_image_inspection=True)
    assert images.source_of(node).format == "vmdk"


def test_what_the_service_found_is_refused_before_power_on(conductor, service, bmc):
    service.api.image.return_value = Image("disk", "ready", format="vhdx")
    conductor.deploy()

    assert "format is vhdx" in conductor.node.last_error
    assert not service.deployments
    bmc.system.reset_system.assert_not_called()


def test_a_file_is_uploaded_with_its_declared_format(local_image, send, service):
    send(image_disk_format="qcow2")
    assert service.api.upload_image.call_args.args[-1] == "qcow2"


def test_the_operator_may_turn_off_the_checksums_of_files(local_image, send, service, configure):
    configure("conductor", disable_file_checksum=True)
    send(image_checksum="ab" * 32)
    assert service.api.upload_image.call_args.args[2] is None


def test_a_file_needs_no_image_type(conductor, local_image):
    conductor.deploy()
    assert conductor.node.provision_state == states.DEPLOYWAIT
    assert conductor.node.instance_info["image_type"] == "whole-disk"
