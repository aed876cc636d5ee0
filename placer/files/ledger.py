"""The record, in each folder that placer writes to, of which files are its own."""

import hashlib
import json
from pathlib import Path

from pydantic import BaseModel, Field

from placer.files.locking import hidden


class Entry(BaseModel):
    kind: str
    sha256: str
    # Of a file whose edits are carried over: what it would hold without them, as Latin-1.
    unedited: str | None = None


class Ledger(BaseModel):
    files: dict[str, Entry] = Field(default_factory=dict)
    jobs: list[str] = Field(default_factory=list)  # the subfolders that a queue's plans are in

    def dump(self) -> bytes:
        return json.dumps(self.model_dump(exclude_defaults=True), indent=1).encode() + b"\n"


def ledger_path(folder: Path) -> Path:
    return hidden(folder, "files")


def read_ledger(folder: Path) -> Ledger:
    """Return a folder's ledger, or an empty one if it cannot be read."""
    try:
        return Ledger.model_validate(json.loads(ledger_path(folder).read_bytes()))
    except (OSError, ValueError):
        return Ledger()


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
