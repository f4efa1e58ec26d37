"""What a guest's kernel complains of, less what it says in any virtual machine on a busy host."""

import re

_PAUSE = re.compile(r"hrtimer: interrupt took|Long readout interval|times before success")
_SKEW = re.compile(r"Clocksource 'tsc' skewed -?(\d+) ns")
_DISTRUST = re.compile(r"clocksource: |TSC found unstable")

_SLOWEST_READING_NS = 750_000
"""Linux 6.12 accepts a reading of its two clocks that took this long, and yet calls 500 µs a skew.
So a host that takes the CPU away in the middle of one can cause a skew up to this."""


def warnings(raw):
    """The lines of `dmesg -r` of the level `warning` and worse."""
    lines = re.findall(r"^<[0-4]>.*", raw, re.MULTILINE)
    if (skew := _SKEW.search(raw)) and int(skew[1]) <= _SLOWEST_READING_NS:
        lines = [line for line in lines if not _DISTRUST.search(line)]
    return [line for line in lines if not _PAUSE.search(line)]
