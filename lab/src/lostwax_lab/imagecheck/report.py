"""What a check has found."""

from dataclasses import asdict, dataclass
from enum import StrEnum

from lostwax_lab.clients.http import Json
from lostwax_lab.machine.console import plain


class NotCheckedError(Exception):
    """A rule cannot see what it is about."""


class Status(StrEnum):
    PASSED = "ok"
    WARNING = "warning"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Finding:
    problem: str
    cure: str


@dataclass(frozen=True)
class Verdict:
    name: str
    status: Status
    findings: tuple[Finding, ...] = ()
    reason: str = ""
    """Why it was skipped."""

    @property
    def details(self) -> list[str]:
        """They quote the image, and so are cleared of terminal controls."""
        lines = [self.reason] if self.reason else []
        for finding in self.findings:
            lines += [finding.problem, f"Cure: {finding.cure}"]
        return [plain(line.encode()) for line in lines]


@dataclass(frozen=True)
class Report:
    verdicts: tuple[Verdict, ...]
    has_root: bool
    """Whether the check has found a Linux root, and could read it."""
    user: str | None
    """Whom cloud-init gives the ssh keys."""

    @property
    def passed(self) -> bool:
        return all(verdict.status != Status.FAILED for verdict in self.verdicts)

    def to_json(self) -> Json:
        checks = [asdict(verdict) for verdict in self.verdicts]
        return {"passed": self.passed, "user": self.user, "checks": checks}

    def describe(self) -> str:
        lines = []
        for verdict in self.verdicts:
            lines.append(f"{verdict.status.upper():8} {verdict.name}")
            lines += [f"{'':8} {detail}" for detail in verdict.details]
        return "\n".join(lines)
