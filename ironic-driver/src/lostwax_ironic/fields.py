"""Read a node's fields, which the command line sets as strings and other clients as JSON."""

import re
import reprlib
from collections.abc import Sequence

from oslo_utils import strutils

from lostwax_ironic.errors import BadField


def boolean(field: str, value: object) -> bool:
    """Return a truth value, in any of the spellings that OpenStack knows."""
    try:
        return bool(strutils.bool_from_string(value, strict=True))
    except ValueError:
        raise _bad(field, value, "true or false") from None


def whole_number(field: str, value: object, low: int, high: int) -> int:
    """Return a number from ``low`` to ``high``."""
    text = str(value).strip()
    if not (re.fullmatch(r"[0-9]{1,20}", text) and low <= int(text) <= high):
        raise _bad(field, value, f"a whole number from {low} to {high}")
    return int(text)


def choice(field: str, value: object, allowed: Sequence[str]) -> str:
    """Return one of the lower-case words ``allowed``, given in any case."""
    word = str(value).strip().lower()
    if word not in allowed:
        raise _bad(field, value, f"{', '.join(allowed[:-1])} or {allowed[-1]}")
    return word


def words(field: str, value: object, allowed: Sequence[str]) -> list[str]:
    """Return some of ``allowed``, given as a list or with commas between."""
    return [choice(field, word, allowed) for word in listed(value)]


def listed(value: object) -> list[str]:
    """Return the words of a list, or of a text with commas between."""
    text = " ".join(map(str, value)) if isinstance(value, list) else str(value)
    return text.replace(",", " ").split()


def _bad(field: str, value: object, expected: str) -> BadField:
    # The value may be a tenant's, and goes into the log and the node's history.
    return BadField(field=field, problem=f"is {reprlib.repr(value)}, but must be {expected}")
