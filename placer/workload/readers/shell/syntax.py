"""Turns a script's text into a syntax tree, or says which line cannot be followed."""

import functools
import re

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from placer.errors import InputError, quoted
from placer.workload.readers.shell.words import source_of

_REPAIRS = (
    (re.compile(r"\\[ \t]++$", re.MULTILINE), r"\\"),
    (re.compile(r"`#[^`\n]*+`"), ""),  # a comment among continued lines
    (re.compile(r"^([ \t]*+(?:export )?\w++=)<\w.*>.*", re.MULTILINE), r"\1$(placeholder)"),
)


@functools.cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))


def parse_shell(text: str, where: str) -> Node:
    for pattern, replacement in _REPAIRS:
        text = pattern.sub(replacement, text)
    text = text.rstrip().removesuffix("\\") + "\n"
    node = program = _parser().parse(text.encode(errors="replace")).root_node
    if not program.has_error:
        return program
    while not node.is_error and (inner := next((x for x in node.children if x.has_error), None)):
        node = inner
    raise InputError(
        f"placer cannot follow the shell syntax of {where} from line {node.start_point[0] + 1}, "
        f"{quoted(source_of(node), 30)}; correct it, or give the job's log."
    )
