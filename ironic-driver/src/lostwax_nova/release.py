"""Which releases of Nova the live migration's hooks are let into."""

TESTED = ("34.0",)


def refusal(version: str) -> str | None:
    """Say why this version of Nova gets no live migration, if it gets none."""
    if ".".join(version.split(".")[:2]) in TESTED:
        return None
    return (
        f"Lostwax's live migration was tested on Nova {' and '.join(TESTED)}, and this is Nova "
        f"{version}. Install a lostwax_nova that knows this release."
    )
