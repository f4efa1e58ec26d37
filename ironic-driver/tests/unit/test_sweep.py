import os

import pytest
from ironic import objects
from ironic.common import states

from lostwax_ironic import publisher, sweep


@pytest.mark.parametrize(
    ("state", "phase", "kept"),
    [
        (states.DEPLOYING, "copying", True),
        (states.ACTIVE, "resident", True),
        (states.RESCUE, "resident", True),
        (states.INSPECTWAIT, None, True),
        (states.ACTIVE, "complete", False),
        (states.AVAILABLE, None, False),
    ],
)
def test_media_stay_for_as_long_as_their_node_needs_them(node, published, state, phase, kept):
    node.provision_state, node.driver_internal_info = state, {"lostwax_phase": phase}
    node.save()
    publisher.publish(node, b"")
    os.utime(published()[0], (0, 0))
    sweep.run(node._context)
    assert bool(published()) is kept


def test_the_conductor_sweeps_a_deleted_nodes_media_and_nothing_else(conductor, published):
    gone = objects.Node(uuid="6f1c1a52-5a43-4a5e-9d0b-0c2f4d7f3a11", driver_info={})
    publisher.publish(gone, b"")
    folder = published()[0].parent
    (folder / f"{gone.uuid}-abc_123.part").touch()
    (folder / "operators.iso").touch()
    conductor.poll()
    assert sorted(path.name for path in folder.iterdir()) == ["index.html", "operators.iso"]
