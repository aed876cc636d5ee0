"""How the map and the matrix keep a large job's page small."""


def per_cell(things: int, most_cells: int) -> int:
    """Return how many things share a cell: a power of two, to keep hosts and groups whole."""
    return 1 << (-(-things // most_cells) - 1).bit_length()


def tip_gigabytes(size: float) -> float:
    return float(f"{size / 1e9:.4g}")
