from hypothesis import given
from hypothesis import strategies as st

from placer.files.edits import with_edits


def text(lines):
    return "".join(f"{line}\n" for line in lines).encode()


@given(st.lists(st.sampled_from(["same", "ours", "theirs", "cut", "added", "beside"]), max_size=9))
def test_both_sides_changes_are_kept(fates):
    # What becomes of a line in the edited file, the new one, and the result.
    table = {
        "same": ("x", "x", "x"),
        "ours": ("x", "n", "n"),
        "theirs": ("u", "x", "u"),
        "cut": ("", "x", ""),
        "added": ("xu", "x", "xu"),
        "beside": ("xu", "n", "nu"),
    }
    written = text(f"{x}{at}" for at in range(len(fates)) for x in "x-")
    edited, new, expected = (
        text(f"{x}{at}" for at, fate in enumerate(fates) for x in table[fate][side] + "-")
        for side in range(3)
    )
    assert with_edits(written, edited, new) == expected


def test_the_users_line_comes_first_if_both_changed_it():
    assert with_edits(b"a\nX=1\n", b"a\nX=2", b"a\nX=3\n") == b"a\nX=2\nX=3\n"
