"""What the tests of the flight-recorder, Chakra and AICB readers share."""

import contextlib
import gzip
import io
import json
import pickle
import random
from collections import defaultdict

from placer.errors import InputError


class OneWay(io.BytesIO):
    def seekable(self):
        return False

    def seek(self, *_):
        raise io.UnsupportedOperation("seek")


def read_files(trace_format, files):
    """The recordings in {name: bytes}, with each part pickled as between processes."""
    parts = [trace_format.read(OneWay(data), name) for name, data in files.items()]
    return trace_format.join(pickle.loads(pickle.dumps(parts)))


def sample_files(trace_format, path):
    paths = sorted(path.iterdir()) if path.is_dir() else [path]
    files = {
        each.name: gzip.decompress(each.read_bytes()) if each.suffix == ".gz" else each.read_bytes()
        for each in paths
    }
    assert all(trace_format.recognises(data[: 2**16]) for data in files.values())
    return files


def expected(shared, sample):
    return json.loads((shared / "data/comm-traces/expected.json").read_text())[sample]["files"]


def totals(rows):
    """{key: [calls, bytes]} of (key, calls, bytes) rows."""
    found = defaultdict(lambda: [0, 0])
    for key, calls, size in rows:
        found[key][0] += calls
        found[key][1] += size
    return dict(found)


def mutations(data, count, pieces=()):
    """Seeded copies of `data` with bytes changed, cut out, repeated or put in."""
    chance = random.Random(0)
    for _ in range(count):
        changed = bytearray(data)
        for _ in range(chance.randint(1, 3)):
            at, span = chance.randrange(len(changed) + 1), chance.randint(0, 8)
            options = [chance.randbytes(span), b"", changed[at : at + span] * 2, *pieces]
            changed[at : at + span] = chance.choice(options)
        yield bytes(changed)


def count_refusals(trace_format, name, contents, others=None):
    """Any error but an InputError escapes, and fails the test."""
    refused = 0
    for data in contents:
        trace_format.recognises(data)
        refused += 1
        with contextlib.suppress(InputError):
            read_files(trace_format, {name: data} | (others or {}))
            refused -= 1
    return refused
