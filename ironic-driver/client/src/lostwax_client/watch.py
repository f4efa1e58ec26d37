"""Follow nodes until there is nothing more to wait for."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import TextIO

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from lostwax_client import columns
from lostwax_client.report import UNREADABLE, Report

_DEPLOYING = ("deploying", "wait call-back")
_BAR_WIDTH = 24

Row = tuple[str, float | None, str]
"""A node's name, percentage and summary."""


class Exit(IntEnum):
    """The command's exit code. Of several nodes' codes, the lowest above 0 counts."""

    DONE = 0
    FAILED = 1
    HELD = 3
    TIMED_OUT = 4


@dataclass(frozen=True)
class Ending:
    """Why a node is not waited for any longer."""

    code: Exit
    reason: str = ""


def ending(report: Report) -> Ending | None:
    """Judge a node, or return ``None`` while it is getting on by itself."""
    if report.transfer and report.transfer.is_open:
        return None
    if report.stale:
        return Ending(
            Exit.HELD,
            f"its status has not been renewed since {report.updated_at}: the conductor or the "
            "image service is down, or the node is in maintenance",
        )
    # This comes before the state, which at first is still that of the deployment before.
    if report.provision_state in _DEPLOYING:
        return None
    if report.state == "failed" or report.provision_state in ("deploy failed", "error"):
        return Ending(Exit.FAILED, report.last_error or "it failed: the operator can see why")
    if report.state in ("done", "resident"):
        return Ending(Exit.DONE)
    if report.state is None:
        if report.provision_state == "active":
            return Ending(Exit.DONE)
        return Ending(Exit.HELD, f"it is {report.provision_state}, and nothing is being deployed")
    if report.state == UNREADABLE:
        return Ending(Exit.HELD, "its status is unreadable: try a later lostwax-client")
    if report.state == "paused":
        return Ending(Exit.HELD, "its background copy is off: see --long for who has set that")
    if report.is_off and report.state != "leaving":
        return Ending(Exit.HELD, "it is powered off: the copy goes on when it is powered on")
    return None


def follow(
    look: Callable[[], list[Report]],
    stream: TextIO,
    *,
    named: bool,
    interval: float,
    timeout: float | None,
) -> tuple[list[Report], Exit]:
    """Show progress on ``stream``, and return the last reports and the exit code.

    Of nodes that were not ``named``, those that are idle throughout do not count.
    """
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    counted: set[str] = set()
    shown: set[str] = set()
    with display(stream) as live:
        while True:
            reports = look()
            counted |= {each.uuid for each in reports if named or not _is_idle(each)}
            watched = [(each, ending(each)) for each in reports if each.uuid in counted]
            shown = show(live, stream, [_row(each) for each, _ in watched], shown)
            left = deadline - time.monotonic()
            if left <= 0 or all(end for _, end in watched):
                break
            time.sleep(min(interval, left))

    late = Ending(Exit.TIMED_OUT, "it had not finished when --timeout ran out")
    troubled = [(each, end or late) for each, end in watched if not end or end.code]
    stream.writelines(f"{each.name}: {end.reason.rstrip('.')}.\n" for each, end in troubled)
    return reports, min((end.code for _, end in troubled), default=Exit.DONE)


def display(stream: TextIO) -> Live:
    """Return the place on a terminal where ``show`` draws, which is cleared at its end."""
    console = Console(file=stream, markup=False, highlight=False, emoji=False)
    return Live(console=console, auto_refresh=False, transient=True)


def show(live: Live, stream: TextIO, rows: Sequence[Row], shown: set[str]) -> set[str]:
    """Draw bars on a terminal. Elsewhere write the lines not yet ``shown``, and return all."""
    lines = [f"{name}: {summary}\n" for name, _, summary in rows]
    if stream.isatty():
        table = Table.grid(padding=(0, 2))
        for name, percent, summary in rows:
            bar = ProgressBar(completed=percent or 0, width=_BAR_WIDTH)
            table.add_row(Text(name), bar, Text(summary))
        live.update(table, refresh=True)
    else:
        stream.writelines(line for line in lines if line not in shown)
        stream.flush()
    return set(lines)


def _is_idle(report: Report) -> bool:
    is_moving = report.transfer and report.transfer.is_open
    return report.state is None and not (is_moving or report.provision_state in _DEPLOYING)


def _row(report: Report) -> Row:
    if report.transfer and report.transfer.is_open:
        return report.name, report.transfer.percent, report.transfer.summary
    return report.name, report.percent, _summary(report)


def _summary(report: Report) -> str:
    parts = [columns.state(report) or report.provision_state]
    if report.percent is not None:
        parts.append(f"{report.percent:.1f}%")
    elif report.done_bytes:
        parts.append(columns.size(report.done_bytes))
    if report.bytes_per_second:
        parts.append(columns.rate(report.bytes_per_second))
    if report.eta_seconds is not None:
        parts.append(f"ETA {columns.duration(report.eta_seconds)}")
    if report.stall:
        parts.append(f"waiting for the {report.stall}")
    return ", ".join(parts)
