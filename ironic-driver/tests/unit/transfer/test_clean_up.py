"""What the periodic clean-up deletes of the image service's transfers."""

from dataclasses import replace


def sweep(rack, later, seconds):
    rack.poll(1, everything=True)
    later(seconds)
    rack.poll(1, everything=True)
    return [each.state for each in rack.images.all.values()]


def test_an_ended_transfer_stays_for_a_while_and_another_ironics_for_good(moving, later):
    images = moving.images
    moving.abort()
    images.all["theirs"] = replace(images.latest, id="theirs", state="fit", creator="another")
    moving.ask()
    images.commit()
    moving.poll()
    assert sweep(moving, later, 3000) == ["cancelled", "fit", "committed"]
    assert sweep(moving, later, 601) == ["fit"]


def test_a_migration_stays_for_as_long_as_a_checkpoint_of_its_instance(resident, later):
    for step, args in (("checkpoint", {"name": "monday"}), ("migrate", {})):
        resident.ask(step, **args)
        resident.images.commit()
        resident.poll()
    assert sweep(resident, later, 3601) == ["committed"]
    assert resident.images.latest.destination == resident.images.live()[0].id
    resident.images.delete_checkpoint("monday")
    assert sweep(resident, later, 3601) == []
