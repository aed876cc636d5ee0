"""Formats predicted figures, with no more digits than a prediction has."""


def duration(seconds: float) -> str:
    if seconds >= 0.0995:
        return f"{seconds:,.{2 if seconds < 9.995 else 1 if seconds < 99.95 else 0}f} s"
    return f"{significant(seconds * 1e3, 2)} ms"


def whole_percent(share: float) -> str:
    return f"{share:,.0%}" if share > 0.005 else "under 1%"


def significant(value: float, digits: int = 3) -> str:
    """Format a value to so many significant digits, never with an exponent."""
    if 0 < value < 0.001:
        return "<0.001"
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:,.0f}" if rounded >= 10 ** (digits - 1) else f"{rounded:g}"
