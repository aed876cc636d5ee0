"""What the tests of PyTorch's two trace formats share."""

import contextlib
import copy
import gzip
import io
import json
import random
import tarfile
from collections import defaultdict

from placer.errors import InputError

WORDS = {
    "allreduce": "all_reduce",
    "all_to_allv": "all_to_all",
    "_all_gather_base": "all_gather",
}
ODD_VALUES = [None, True, -1, 0, 3, 2**70, 1e300, -0.5, "", "x", "[1, ...", [], [[]], [-1], {}]
ODD_VALUES += [[2**70], ["a", "b"], [[1, [2]]], {"a": 1}, "[-4, 9]", "9" * 5000, "\ud800"]


class Pipe(io.RawIOBase):
    """Cannot seek, and gives at most `most` bytes at a time."""

    def __init__(self, data, most=2**30):
        self._data, self._most = io.BytesIO(data), most

    def read(self, size=-1):
        return self._data.read(min(size, self._most))


def read(format, document, name="trace.json"):
    data = document if isinstance(document, bytes) else json.dumps(document).encode()
    return format.read(Pipe(data), name)


def samples(shared, folder):
    """Each public sample's name, content and right answers."""
    root = shared / "data" / "comm-traces"
    for key, entry in json.loads((root / "expected.json").read_text()).items():
        if not key.startswith(folder):
            continue
        if key.endswith(".tar.gz"):
            with tarfile.open(root / key) as archive:
                files = [member for member in archive if member.isfile()]
                found = {m.name.split("/")[-1]: archive.extractfile(m).read() for m in files}
        elif key.endswith(".gz"):
            found = {key.split("/")[-1]: gzip.decompress((root / key).read_bytes())}
        else:
            found = {path.name: path.read_bytes() for path in (root / key).iterdir()}
        for name, expected in entry["files"].items():
            yield name, found[name], expected


def check_sample(recording, expected):
    wanted, found = defaultdict(lambda: [0, 0]), defaultdict(lambda: [0, 0])
    for key, (count, size) in expected["ops"].items():
        word = key.split("|")[-1].split(":")[-1]
        wanted[WORDS.get(word, word)][0] += count
        wanted[WORDS.get(word, word)][1] += size
    for call in recording.calls:
        found[call.operation][0] += 1
        found[call.operation][1] += call.bytes
    assert found == wanted, recording.source
    members = {name: list(group.members) for name, group in recording.groups.items()}
    assert members == expected.get("groups", {})
    assert not recording.skipped


def _slots(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _slots(value[key])


def fuzz(format, document, rounds, seed=0):
    """How many damaged copies were refused. Anything but an InputError escapes."""
    rng, clean, accepted = random.Random(seed), json.dumps(document).encode(), 0
    for turn in range(rounds):
        if turn % 2:
            data = bytearray(clean)
            for _ in range(rng.randint(1, 3)):
                at = rng.randrange(len(data))
                data[at : at + rng.randint(0, 3)] = rng.choices(b'{}[]",:\\-09e. \xff\0', k=1)
            damaged = bytes(data)
        else:
            damaged = copy.deepcopy(document)
            for holder, key in rng.sample(list(_slots(damaged)), rng.randint(1, 3)):
                holder[key] = copy.deepcopy(rng.choice(ODD_VALUES))
        with contextlib.suppress(InputError):
            read(format, damaged)
            accepted += 1
            if turn % 2:
                json.loads(damaged.decode("latin-1"))  # what was accepted is well-formed
    return rounds - accepted
