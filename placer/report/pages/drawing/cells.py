"""The cells of the map and the matrix: how much one stands for, and its colour.

The colours stay apart with colour blindness, on a light page or a dark one.
"""

import numpy as np

# From Okabe and Ito's palette, without its black, and with the yellow last.
DISTINCT = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442")
# Points on viridis, whose lightness only rises. Its darkest end would vanish on a dark page.
_RAMP = np.array([(65, 68, 135), (42, 120, 142), (34, 168, 132), (122, 209, 81), (253, 231, 37)])


def per_cell(things: int, most_cells: int) -> int:
    """Return how many things share a cell, so that a large job's page stays small.

    It is a power of two, to keep hosts and groups whole.
    """
    return 1 << (-(-things // most_cells) - 1).bit_length()


def tip_gigabytes(size: float) -> float:
    return float(f"{size / 1e9:.4g}")


def ramp(count: int) -> list[str]:
    """Return colours that run from dark to light."""
    at, stops = np.linspace(0, 1, count), np.linspace(0, 1, len(_RAMP))
    channels = np.array([np.interp(at, stops, channel) for channel in _RAMP.T]).round()
    return ["#" + "".join(f"{int(part):02x}" for part in colour) for colour in channels.T]


def palette(count: int) -> list[str]:
    return list(DISTINCT[:count]) if count <= len(DISTINCT) else ramp(count)
