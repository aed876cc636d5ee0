"""SVG elements and axes. Text goes through the XML serialiser, so names stay text."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement, tostring

from markupsafe import Markup

from placer.report.figures import printable

# The widths at which a chart is drawn. The style sheet shows the widest that has room.
NARROW, WIDTH, WIDE = 320, 560, 1000
LETTER = 7.2  # the width of a letter of a label, on the safe side
_TICKS = 5


def drawing(height: float, summary: str, width: float) -> Element:
    """Start an SVG drawing. `summary` is what a screen reader says."""
    box = f"0 0 {width:g} {height:g}"
    return Element("svg", _attributes(viewBox=box, role="img", aria_label=summary))


def add(parent: Element, tag: str, text: str | None = None, **values: float | str) -> Element:
    """Add an element. `kind` is its class and `tip` its hover text; `_` in a name becomes `-`."""
    child = SubElement(parent, tag, _attributes(**values))
    child.text = text and printable(text)
    return child


def markup(root: Element) -> Markup:
    return Markup(tostring(root, encoding="unicode"))


def at_widths(draw: Callable[[int], Element], widths: Sequence[int] = (NARROW, WIDTH)) -> Markup:
    """Draw a chart once for each width, since shrinking one drawing would shrink its text."""
    chart = Element("div", {"class": "chart"})
    for width in widths:
        chart.append(root := draw(width))
        root.set("class", f"width-{width}")
    return markup(chart)


def _attributes(**values: float | str) -> dict[str, str]:
    names = {"kind": "class", "tip": "data-tip"}
    return {
        names.get(name, name.replace("_", "-")): printable(value)
        if isinstance(value, str)
        else f"{round(value, 1):g}"
        for name, value in values.items()
    }


@dataclass(frozen=True)
class Axis:
    """An axis that runs from its first tick to its last. `title` names the unit."""

    title: str
    ticks: Sequence[float]
    labels: Sequence[str]
    is_log: bool = False

    def share(self, value: float) -> float:
        """Return how far along the axis a value lies, from 0 to 1."""
        low, high = self.ticks[0], self.ticks[-1]
        if self.is_log:
            return math.log(max(value, low) / low) / math.log(high / low)
        return (value - low) / (high - low)


def linear_axis(title: str, low: float, high: float, least_step: float = 0) -> Axis:
    """Return an axis whose round ticks cover the range."""
    high = high if high > low else low + 1
    rough = max((high - low) / _TICKS, least_step)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * (1 - 1e-9))
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    ticks = [at * step for at in range(first, max(last, first + 1) + 1)]
    digits = max(0, -math.floor(math.log10(step) + 1e-9))
    return Axis(title, ticks, [f"{tick:,.{digits}f}" for tick in ticks])


def log_axis(title: str, low: float, high: float) -> Axis:
    """Return an axis of powers of ten, with 2 and 5 between them if there are few."""
    first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
    factors = (1, 2, 5) if last - first <= 3 else (1,)
    ticks = [factor * 10.0**power for power in range(first - 1, last + 2) for factor in factors]
    start = max(at for at, tick in enumerate(ticks) if tick <= low)
    end = min(at for at, tick in enumerate(ticks) if tick >= high and at > start)
    ticks = ticks[start : end + 1]
    return Axis(title, ticks, [f"{x:,.0f}" if x >= 1 else f"{x:g}" for x in ticks], is_log=True)


def _are_apart(places: Sequence[float], labels: Sequence[str]) -> bool:
    neighbours = itertools.pairwise(zip(places, labels, strict=True))
    return all(b - a >= (len(one + other) / 2 + 1) * LETTER for (a, one), (b, other) in neighbours)


@dataclass(frozen=True)
class Frame:
    """The part of a drawing that its axes enclose."""

    left: float
    top: float
    right: float
    bottom: float

    def x(self, axis: Axis, value: float) -> float:
        return self.left + axis.share(value) * (self.right - self.left)

    def y(self, axis: Axis, value: float) -> float:
        return self.bottom - axis.share(value) * (self.bottom - self.top)

    def draw_x(self, root: Element, axis: Axis) -> None:
        places = [self.x(axis, tick) for tick in axis.ticks]
        step = next(x for x in itertools.count(1) if _are_apart(places[::x], axis.labels[::x]))
        for x in places:
            add(root, "line", kind="grid", x1=x, x2=x, y1=self.top, y2=self.bottom)
        for x, label in zip(places[::step], axis.labels[::step], strict=True):
            add(root, "text", label, kind="tick middle", x=x, y=self.bottom + 16)
        self.title_x(root, axis.title)

    def title_x(self, root: Element, title: str) -> None:
        middle = min((self.left + self.right) / 2, self.right + 16 - len(title) * LETTER / 2)
        add(root, "text", title, kind="axis middle", x=middle, y=self.bottom + 36)

    def draw_y(self, root: Element, axis: Axis) -> None:
        for tick, label in zip(axis.ticks, axis.labels, strict=True):
            y = self.y(axis, tick)
            add(root, "line", kind="grid", x1=self.left, x2=self.right, y1=y, y2=y)
            add(root, "text", label, kind="tick end", x=self.left - 6, y=y + 4)
        turned = f"translate(12 {(self.top + self.bottom) / 2:g}) rotate(-90)"
        add(root, "text", axis.title, kind="axis middle", transform=turned)
