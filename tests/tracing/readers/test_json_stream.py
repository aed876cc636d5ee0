import json
from typing import Any

import pytest
from hypothesis import given
from hypothesis import strategies as st

from placer.errors import InputError
from placer.tracing.readers import json_stream
from placer.tracing.readers.json_stream import JsonStream
from tests.tracing.readers.torch_traces import Pipe

TEXT = st.text('{}[],:"\\aé ', max_size=5)
VALUES = st.recursive(
    st.none() | st.integers(-9, 99) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("a") | TEXT, inner),
    max_leaves=6,
)


def items(data, most=2**30):
    stream = JsonStream(Pipe(data, most), "t.json", keep=("kept",))
    return [item for batch in stream.batches("items", Any) for item in batch], stream.others


@given(
    st.lists(VALUES, max_size=6),
    VALUES,
    st.booleans(),
    st.sampled_from([None, 1]),
    st.integers(1, 60),
)
def test_any_layout_in_any_pieces_reads_as_written(values, kept, last, indent, most):
    document = {"kept": kept, "items": values, "other": {"items": [kept]}}
    text = json.dumps(document, indent=indent, sort_keys=last, ensure_ascii=False)
    found, others = items(text.encode(), most)
    assert found == values
    assert json.loads(others["kept"]) == kept


@pytest.mark.parametrize("bare", [False, True])
def test_every_truncation_is_refused(bare):
    values = [{"a": [{"a": 1}, {"a": "]}"}]}, {"a": 2}, {"a": 3}]
    data = json.dumps(values if bare else {"items": values, "kept": 12}).encode()
    assert items(data)[0] == values
    for length in range(len(data)):
        with pytest.raises(InputError, match=r"t\.json is cut short"):
            items(data[:length], most=7)


@pytest.mark.parametrize(
    ("data", "fault"),
    [
        (b'[{"a": 1},]', "comma"),
        (b'[{"a": 1},,{"a": 1}]', "malformed|a comma has no value"),
        (b'[{"a": 1} {"a": 1}]', "malformed"),
        (b'[{"a": 1}}', "expected ','"),
        (b'{"items": []}{"items": []}', "more follows"),
        (b'{"items": [], "items": []}', "appears twice"),
        (b'{"items": 3}', r"expected '\['"),
        (b'{"other": []}', "it has no items"),
        (b'{"items": [], "other": tru}', "damaged"),
        (b'["\xff"]', "UTF-8|Unicode"),
        pytest.param(b"[" * 200_000 + b"]" * 200_000, "nested too deeply", id="deep"),
    ],
)
@pytest.mark.parametrize("most", [3, 2**30])
def test_damage_is_named(data, fault, most):
    with pytest.raises(InputError, match=fault):
        items(data, most if len(data) < 100 else 2**30)


@pytest.mark.parametrize("opening", [b'["', b'{"', b'{"other": "', b"["])
def test_an_enormous_value_is_refused_before_its_end(monkeypatch, opening):
    monkeypatch.setattr(json_stream, "MAX_TRACE_VALUE_BYTES", 1000)
    pipe = Pipe(opening + b"[" * 100_000, most=100)
    with pytest.raises(InputError, match="over 1,000 bytes"):
        list(JsonStream(pipe, "t.json").batches("items", Any))
    assert len(pipe.read(100)) == 100


def test_rates_over_no_time_do_not_spoil_a_file():
    assert len(items(b'[{"GB/s": inf}, {"GB/s": NaN, "b": -nan}]')[0]) == 2
