"""The steps of a run, and their JUnit file."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from lostwax_lab.errors import LabError
from lostwax_lab.imagecheck import Status, Verdict
from lostwax_lab.machine.console import plain

_SUITES = "lostwax-pipeline"
_ELEMENTS = {Status.FAILED: "failure", Status.SKIPPED: "skipped", Status.WARNING: "system-out"}


@dataclass(frozen=True)
class Case:
    stage: str
    name: str
    status: Status
    message: str = ""
    seconds: float = 0


@contextmanager
def timed(stage: str, name: str, report: Callable[[Case], None]) -> Iterator[None]:
    """A failure that we know ends only the step. Any other is reported too, and passed on."""
    began = time.monotonic()
    status, message = Status.PASSED, ""
    try:
        yield
    except BaseException as error:
        status, message = Status.FAILED, str(error) or type(error).__name__
        if not isinstance(error, LabError):
            raise
    finally:
        report(Case(stage, name, status, message, round(time.monotonic() - began, 1)))


class Results:
    def __init__(self, name: str, file: Path, say: Callable[[str], None]) -> None:
        self._name = name
        self._file = file
        self._say = say
        self.cases: list[Case] = []
        self.write()

    @staticmethod
    def is_ours(file: Path) -> bool:
        return file.is_file() and f'name="{_SUITES}"'.encode() in file.read_bytes()

    @property
    def passed(self) -> bool:
        return all(case.status != Status.FAILED for case in self.cases)

    @property
    def booted(self) -> list[str]:
        cases = (case for case in self.cases if case.stage == "boot")
        return [case.name for case in cases if case.status == Status.PASSED]

    def add(self, case: Case) -> None:
        self.cases.append(case)
        took = f" ({case.seconds:.0f} s)" if case.seconds >= 1 else ""
        self._say(f"{case.status.upper():8} {case.stage} {case.name}{took}")
        for line in case.message.splitlines():
            self._say(f"{'':8} {line}")

    def add_verdicts(self, verdicts: Iterable[Verdict]) -> None:
        for verdict in verdicts:
            self.add(Case("check", verdict.name, verdict.status, "\n".join(verdict.details)))

    def skip(self, stage: str, name: str, reason: str) -> None:
        self.add(Case(stage, name, Status.SKIPPED, reason))

    @contextmanager
    def step(self, stage: str, name: str) -> Iterator[None]:
        with timed(stage, name, self.add):
            yield

    def write(self) -> None:
        statuses = [case.status for case in self.cases]
        top = ElementTree.Element("testsuites", name=_SUITES)
        suite = ElementTree.SubElement(
            top,
            "testsuite",
            name=self._name,
            tests=str(len(statuses)),
            failures=str(statuses.count(Status.FAILED)),
            skipped=str(statuses.count(Status.SKIPPED)),
        )
        for case in self.cases:
            element = ElementTree.SubElement(
                suite, "testcase", classname=case.stage, name=case.name, time=str(case.seconds)
            )
            if tag := _ELEMENTS.get(case.status):
                note = ElementTree.SubElement(element, tag)
                note.text = plain(case.message.encode(errors="replace"))
                if case.status != Status.WARNING:
                    note.set("message", note.text.partition("\n")[0])
        ElementTree.indent(top)
        ElementTree.ElementTree(top).write(self._file, encoding="utf-8", xml_declaration=True)
