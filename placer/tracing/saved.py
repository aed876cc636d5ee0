"""A trace as one Parquet file: its matrix as the table, and its summary in the metadata."""

import base64
import binascii
import gzip
import json
import os
import zlib
from typing import Any

from placer.errors import InputError
from placer.files.documents import Schema, parse_document, validate, without_version
from placer.files.text import PathLike, damaged_file, decode
from placer.limits import MAX_FILE_BYTES
from placer.tracing.overrides import TraceOptions
from placer.tracing.summary import Summary
from placer.tracing.trace import Trace

FORMAT = "placer-trace"
VERSION = 1
_KEY = b"placer.trace"


class SavedTrace(Schema):
    summary: Summary
    overrides: TraceOptions


def dump_trace(trace: Trace) -> dict[str, Any]:
    overrides = trace.overrides
    if overrides.dp and trace.parallelism:
        # The DP size changes with --gpus, and the TP size that it implied does not.
        overrides = overrides.model_copy(update={"dp": None, "tp": trace.parallelism.tp})
    saved = SavedTrace(summary=trace.summary, overrides=overrides)
    return saved.model_dump(mode="json", exclude_defaults=True)


def parquet_metadata(trace: Trace) -> dict[bytes, bytes]:
    document = {"format": FORMAT, "version": VERSION, **dump_trace(trace)}
    # Parquet wants text there.
    return {_KEY: base64.b64encode(gzip.compress(json.dumps(document).encode(), 6, mtime=0))}


def is_parquet(path: PathLike) -> bool:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return file.read(4) == b"PAR1"


def read_saved(path: PathLike) -> SavedTrace:
    import pyarrow as pa
    import pyarrow.parquet

    try:
        metadata = pyarrow.parquet.read_schema(os.fspath(path)).metadata or {}
        if _KEY not in metadata:
            raise InputError(f"{path} is a table, not a saved trace; give it as --traffic.")
        unpacker = zlib.decompressobj(wbits=31)
        data = unpacker.decompress(base64.b64decode(metadata[_KEY]), MAX_FILE_BYTES)
    except (pa.ArrowException, OSError, zlib.error, binascii.Error, UnicodeDecodeError):
        raise damaged_file(path, "Parquet") from None
    document = parse_document(decode(data, path), path)
    return validate(SavedTrace, without_version(document, FORMAT, VERSION, path), path)
