import pytest

from lostwax_lab.boards import enrolment
from lostwax_lab.boards.spec import Equipment


@pytest.fixture(scope="class")
def bases(lab):
    """Starts base servers, and removes them and their nodes after the class or lone test."""
    added = []

    def add(name, **equipment):
        added.append(lab.add_base(name, Equipment(**equipment)))
        return added[-1]

    yield add
    try:
        for base in added:
            for slot in base.slots:
                enrolment.withdraw(slot)
    finally:
        for base in added:
            base.remove()
