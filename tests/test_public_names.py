import ast
from pathlib import Path

import placer


def test_type_checkers_see_the_names_that_load_lazily():
    tree = ast.parse(Path(placer.__file__).read_text())
    declared = {
        alias.asname: node.module
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module != "typing"
        for alias in node.names
    }
    assert declared == {name: getattr(placer, name).__module__ for name in placer.__all__}
    assert not hasattr(placer, "nope")
