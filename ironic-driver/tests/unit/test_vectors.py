from unittest import mock

import pytest
from ironic.common import context, exception, states
from ironic.conductor import task_manager

from lostwax_ironic import iso


@pytest.mark.parametrize(("value", "line"), [("True", "vectors = yes"), (False, "vectors = no")])
def test_the_wish_reaches_the_media(conductor, value, line):
    conductor.node.driver_info = {**conductor.node.driver_info, "lostwax_vectors": value}
    conductor.node.save()
    with mock.patch.object(iso, "build", autospec=True, return_value=b"an ISO") as build:
        conductor.deploy()
    assert conductor.node.provision_state == states.DEPLOYWAIT, conductor.node.last_error
    assert line in build.call_args.args[1].splitlines()


def test_another_word_is_refused_by_name(conductor):
    conductor.node.driver_info = {**conductor.node.driver_info, "lostwax_vectors": "avx"}
    conductor.node.save()
    with (
        task_manager.acquire(context.get_admin_context(), conductor.node.uuid) as task,
        pytest.raises(exception.InvalidParameterValue, match="lostwax_vectors"),
    ):
        task.driver.deploy.validate(task)
