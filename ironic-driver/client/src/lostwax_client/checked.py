"""Values from a node's properties, into which its owner may write anything."""

from typing import Any


def printable(value: object) -> str:
    """Escape whatever a terminal would not show as it stands."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(value))


def text(value: object) -> str | None:
    """Do the same for a value that may be missing."""
    return None if value is None else printable(value)


def figure(value: Any) -> Any:
    """Return a count or ``None``, and raise ``TypeError`` or ``ValueError`` for anything else."""
    if value is not None and not 0 <= value < 2**64:
        raise ValueError(value)
    return value
