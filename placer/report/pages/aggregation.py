"""How the map and the matrix keep a large job's page small."""


def per_cell(things: int, most_cells: int) -> int:
    """How many share a cell. A power of two keeps most hosts and groups whole."""
    return 1 << (-(-things // most_cells) - 1).bit_length()


def tip_gigabytes(size: float) -> float:
    return float(f"{size / 1e9:.4g}")
