"""The deploy benchmark's phases as a timeline, in SVG."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from lostwax_lab.bench.deploy import stopwatch
from lostwax_lab.clients.http import Json

_SIDES = {"ours": "Lostwax", "peer": "Stock Ironic"}
_PHASES = {
    stopwatch.POWER_ON: ("power on", "#d9d9d9"),
    stopwatch.HYPERVISOR: ("firmware", "#fdd49e"),
    stopwatch.LOADER: ("hypervisor", "#fc8d59"),
    stopwatch.KERNEL: ("load kernel", "#c7e9c0"),
    stopwatch.AGENT: ("boot the agent", "#c6dbef"),
    stopwatch.WRITTEN: ("write the image", "#6baed6"),
    stopwatch.REBOOT: ("reboot", "#bcbddc"),
    stopwatch.LOGIN: ("boot to login", "#74c476"),
}
_WIDTH, _MARGIN, _LABELS, _TOTALS = 860, 16, 100, 50
_ROW, _BAR, _SWATCH = 30, 22, 12
_LETTER = 6.5
"""The width of an average letter, which is all that is known without the reader's font."""


def draw(result: Json) -> str:
    """From the benchmark's output. All bars have one scale, and each phase is its median."""
    images = result["images"].values()
    longest = max(_total(image[side]) for image in images for side in _SIDES)
    scale = (_WIDTH - 2 * _MARGIN - _LABELS - _TOTALS) / longest
    height = _ROW * (len(images) * (len(_SIDES) + 1) + 1) + _MARGIN
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {_WIDTH} {height}")
    svg.set("style", "font: 12px sans-serif")
    SubElement(svg, "title").text = "From the request to a login prompt, on an emulated server"
    _box(svg, 0, 0, _WIDTH, height, "white")
    top = _MARGIN // 2
    for size, image in result["images"].items():
        heading = _text(svg, _MARGIN, top, f"From the request to login, with the {size} image")
        heading.set("font-weight", "bold")
        for side, name in _SIDES.items():
            top += _ROW
            _text(svg, _MARGIN, top, name)
            _bar(svg, top, image[side], scale)
        top += _ROW
    _legend(svg, top)
    indent(svg)
    return tostring(svg, encoding="unicode") + "\n"


def _total(side: Json) -> float:
    return float(side["request_to_login"]["median"])


def _bar(svg: Element, top: float, side: Json, scale: float) -> None:
    left: float = _MARGIN + _LABELS
    for phase, seconds in side["phases"].items():
        (name, colour), width = _PHASES[phase], seconds["median"] * scale
        _box(svg, left, top, width, _BAR, colour)
        if width > (len(name) + 1) * _LETTER:
            _text(svg, left + width / 2, top, name).set("text-anchor", "middle")
        left += width
    _text(svg, left + _LETTER, top, f"{_total(side):.0f} s").set("font-weight", "bold")


def _legend(svg: Element, top: float) -> None:
    left: float = _MARGIN
    for name, colour in _PHASES.values():
        _box(svg, left, top + (_BAR - _SWATCH) / 2, _SWATCH, _SWATCH, colour)
        _text(svg, left + _SWATCH + 4, top, name)
        left += 2 * _SWATCH + len(name) * _LETTER


def _box(svg: Element, left: float, top: float, width: float, height: float, fill: str) -> None:
    place = {"x": left, "y": top, "width": width, "height": height}
    SubElement(svg, "rect", {key: f"{value:.1f}" for key, value in place.items()}, fill=fill)


def _text(svg: Element, left: float, top: float, words: str) -> Element:
    text = SubElement(svg, "text", x=f"{left:.1f}", y=f"{top + _BAR * 0.7:.1f}")
    text.text = words
    return text
