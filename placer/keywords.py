"""Turns the keywords of the public functions into option objects."""

from collections.abc import Mapping
from typing import Any, TypeVar

from placer.files.documents import Schema, validate

_Options = TypeVar("_Options", bound=Schema)


def given_keywords(keywords: Mapping[str, Any], *known: type) -> dict[str, Any]:
    """Drop the keywords that are None, and raise TypeError for one that no TypedDict lists."""
    for name in keywords:
        if not any(name in each.__annotations__ for each in known):
            raise TypeError(f"got an unexpected keyword argument {name!r}")
    return {name: value for name, value in keywords.items() if value is not None}


def options_from(schema: type[_Options], keywords: Mapping[str, Any]) -> _Options:
    """Check the keywords that are fields of this schema, and report a bad one as its flag."""
    own = {name: keywords[name] for name in schema.model_fields if keywords.get(name) is not None}
    return validate(schema, own, None)


def flag_words(values: Mapping[str, object]) -> list[str]:
    """Spell keyword arguments as command-line words, leaving out those that are None."""
    words = []
    for name, value in values.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        elif isinstance(value, tuple):
            words += [f"--{flag}", ",".join(map(str, value))]
        elif value is not None:
            for item in value if isinstance(value, list) else [value]:
                words += [f"--{flag}", str(item)]
    return words
