import oslo_messaging
import pytest
from ironic.common import exception, states
from ironic.conductor import deployments

from lostwax_ironic.client import Image
from lostwax_ironic.errors import ServiceUnreachable

PRIVATE = Image("debian", "ready", owner="physics", private=True)
NO_SUCH_IMAGE = "names debian, but the image service has no such image"


@pytest.fixture(autouse=True)
def _stored(node, service):
    node.instance_info = {"image_source": "lostwax://debian"}
    service.api.image.return_value = Image("debian", "ready", owner="physics")


def refusal(conductor, **request):
    with pytest.raises(oslo_messaging.ExpectedException) as refused:
        conductor.deploy(**request)
    conductor.node.refresh()
    return str(refused.value.exc_info[1])


def test_it_needs_no_import_checksum_or_type(booting, service):
    assert service.api.create_deployment.call_args.kwargs["image"] == "debian"
    service.api.import_image.assert_not_called()
    service.api.upload_image.assert_not_called()


@pytest.mark.parametrize("name", ["", "debian/../../deployments", "debian?a", "debian\n", ".a"])
def test_a_name_is_never_part_of_a_path(conductor, node, service, name):
    node.instance_info = {"image_source": f"LOSTWAX://{name}"}
    assert "`lostwax-images list`" in refusal(conductor)
    service.api.image.assert_not_called()


@pytest.mark.parametrize("field", ["lessee", "owner"])
def test_a_private_image_is_for_who_holds_the_node(conductor, node, service, field):
    service.api.image.return_value = PRIVATE
    node.lessee = node.owner = "chemistry"
    node[field] = "physics"
    conductor.deploy()
    assert service.api.create_deployment.call_args.kwargs["owner"] == "physics"


@pytest.mark.parametrize("lessee", [None, "chemistry"])
def test_the_instances_word_opens_no_private_image(conductor, node, service, lessee):
    service.api.image.return_value = PRIVATE
    node.lessee = lessee
    node.set_instance_info("project_id", "physics")
    assert NO_SUCH_IMAGE in refusal(conductor)
    assert node.lessee == (lessee or "physics")


def test_a_lessee_that_ironic_took_from_the_token_counts(task, service, configure):
    configure("conductor", automatic_lessee_source="request")
    service.api.image.return_value = PRIVATE
    task.node.instance_info = {"image_source": "lostwax://debian"}
    task.context.auth_token_info = {"token": {"project": {"id": "physics"}}}
    with pytest.raises(exception.InvalidParameterValue, match=NO_SUCH_IMAGE):
        task.driver.deploy.validate(task)
    deployments.apply_automatic_lessee(task)
    task.driver.deploy.validate(task)


def test_an_image_that_turns_out_private_after_its_import_is_refused(conductor, node, service):
    node.set_instance_info("project_id", "physics")
    service.api.image.return_value = Image("debian", "importing")
    conductor.deploy()
    service.api.image.return_value = PRIVATE
    conductor.poll()
    assert NO_SUCH_IMAGE in node.last_error
    assert not service.deployments


def test_a_wrong_name_in_a_rebuild_leaves_the_instance_running(copying, service, bmc):
    service.api.image.return_value = None
    assert NO_SUCH_IMAGE in refusal(copying, rebuild=True)
    assert (copying.node.provision_state, service.states) == (states.ACTIVE, ["streaming"])
    assert bmc.is_on


def test_an_outage_does_not_fail_validation(conductor, node, service):
    outage = ServiceUnreachable(url="http://service.test", reason="Connection refused")
    service.api.image.side_effect = [outage, outage, *2 * [Image("debian", "ready")]]
    conductor.deploy()
    assert service.states == ["new"]


def test_the_agent_cannot_read_it_so_nothing_falls_back(conductor, node):
    node.deploy_interface = "autodetect"
    node.properties = {"capabilities": "boot_mode:bios"}
    assert "BIOS boot mode" in refusal(conductor)
    assert "lostwax_fallback" not in node.properties
