"""Writes a table of results as CSV or Parquet."""

from pathlib import Path
from typing import TYPE_CHECKING

from placer.errors import InputError
from placer.files.csv_rows import as_text_cell
from placer.files.saving import Output, one_file, save_file
from placer.files.text import PathLike

if TYPE_CHECKING:
    import pandas as pd


def csv_text(frame: "pd.DataFrame") -> str:
    """Return the table as CSV in which no text cell opens as a spreadsheet formula."""
    words = frame.select_dtypes(include=["object", "string"])
    safe = {str(name): cells.map(as_text_cell, na_action="ignore") for name, cells in words.items()}
    return frame.assign(**safe).to_csv(index=False, lineterminator="\n", float_format="%.12g")


def table_output(kind: str, path: PathLike) -> Output:
    output = one_file(kind, path)
    if not all(Path(x).suffix.lower() in (".csv", ".parquet") for x in (path, *output.names)):
        raise InputError(f"--out {path} must end in .csv or .parquet.")
    return output


def write_frame(frame: "pd.DataFrame", output: Output, force: bool = False) -> None:
    """Save the table as CSV or Parquet, as the file's extension says."""
    is_csv = all(name.lower().endswith(".csv") for name in output.names)
    content = csv_text(frame).encode(errors="replace") if is_csv else frame.to_parquet(index=False)
    save_file(output, content, force)
