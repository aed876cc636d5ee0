"""Follows a Bash script's variables and branches to the commands that it would start."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tree_sitter import Node

from placer.errors import InputError
from placer.files.text import read_text
from placer.limits import MAX_NESTING, MAX_SCRIPT_BYTES, MAX_SHELL_STEPS
from placer.workload.readers.shell.commands import ShellCommand, batch_variables
from placer.workload.readers.shell.conditions import holds, negated
from placer.workload.readers.shell.doubt import cause_in, either, unknown
from placer.workload.readers.shell.syntax import parse_shell
from placer.workload.readers.shell.words import Scope, check_length, matches, source_of

_Status = bool | None  # None if only running the script would tell

ARGUMENT = re.compile(r"--\w|\+{0,2}\w+\.[\w.]+=")
_SHELLS = ("bash", "sh", "zsh", "dash")
_SCRIPT_ENDINGS = (".sh", ".bash", ".sbatch", ".slurm", ".sub")
# These take commands and scripts as mere text.
_PRINTERS = re.compile(r"echo|printf|cat|tee|cp|mv|rm|ln|ls|chmod|sed|grep|git|mkdir|which|pkill")
_SETS_NAMES = ("read", "mapfile", "readarray", "getopts", "let", "printf")
_ASSIGNMENT = re.compile(r"(?:--export=(?:ALL,)?)?([A-Za-z_]\w*)=(.*)", re.DOTALL)
_MOST_ROUNDS = 256
_VARIABLES_PER_STEP = 200  # that a branch copies and merges in the time of one statement


class _Left(Exception):
    """The path that was being followed has ended, at `return`, `continue` or `exit`."""


class ScriptReader:
    """Collects the commands that `is_wanted` accepts. It runs none, and opens only scripts."""

    def __init__(self, is_wanted: Callable[[list[str]], bool], is_running: bool) -> None:
        self.is_wanted, self._is_running = is_wanted, is_running
        self.commands: list[ShellCommand] = []
        self.unread: list[str] = []  # files that are sourced, but could not be read
        variables = {name: [value] for name, value in os.environ.items()} | {"PWD": [os.getcwd()]}
        self.scope = Scope(variables, Path("."), set(variables), is_complete=is_running)
        self._functions: dict[str, Node] = {}
        self._written: dict[str, str] = {}
        self._hidden: dict[str, list[str]] = {}  # what a function's own variables cover
        self._launcher: list[str] = []
        self._left: list[Scope] = []
        self._steps = self._depth = 0

    def read_script(self, text: str, path: Path, arguments: Sequence[str] = ()) -> None:
        from_slurm = batch_variables(text)
        self.scope.variables = from_slurm | self.scope.variables | {"@": list(arguments)}
        self.scope.exported |= from_slurm.keys()
        self.scope.script = path
        self._block(parse_shell(text, str(path)))

    def read_command(self, words: list[str]) -> None:
        """Keep a command, or what the script or the `bash -c` text in it leads to."""
        before = len(self.commands)
        for at, word in enumerate(words):
            if word.endswith(".py") or len(self.commands) > before:
                break
            is_shell = at > 0 and Path(words[at - 1]).name in _SHELLS
            is_text = at > 1 and re.fullmatch(r"-[a-z]*c", words[at - 1]) and _has_shell(words[:at])
            if is_text:
                with self._child(words[: at - 1]):
                    self.scope.variables["@"] = words[at + 2 :]
                    self._block(parse_shell(word, "the text after -c"))
                break
            is_script = is_shell or word.endswith(_SCRIPT_ENDINGS)
            if is_script and (path := self._here(words).find(word)):
                with self._child(words[:at]):
                    self.read_script(read_text(path, MAX_SCRIPT_BYTES), path, words[at + 1 :])
        if len(self.commands) == before and self.is_wanted(words):
            self.commands.append(self._here([*self._launcher, *words]))

    def _here(self, words: list[str]) -> ShellCommand:
        scope = self.scope
        return ShellCommand(words, dict(scope.variables), scope.script, self._written)

    @contextlib.contextmanager
    def _child(self, launcher: list[str]) -> Iterator[None]:
        """Act as a shell that `launcher` starts, which sees only exported variables."""
        outer, before = self.scope, self._launcher
        given = {found[1]: [found[2]] for x in launcher if (found := _ASSIGNMENT.fullmatch(x))}
        kept = {name: value for name, value in outer.variables.items() if name in outer.exported}
        self.scope = Scope(kept | given, outer.script, {*kept, *given}, outer.is_complete)
        self._launcher = [*before, *launcher]
        yield
        self.scope, self._launcher = outer, before

    def _block(self, *nodes: Node) -> None:
        """Follow a script, a function or a round of a loop, which a path may leave early."""
        outer, self._left, self._depth = self._left, [], self._depth + 1
        if self._depth > MAX_NESTING:
            raise InputError(f"scripts and functions nest deeper than {MAX_NESTING} levels.")
        with contextlib.suppress(_Left):
            self._all(nodes)
            self._left.append(self.scope)
        self.scope = _merged(self._left or [self.scope], f"where {self._line(nodes[0])} ends")
        self._left, self._depth = outer, self._depth - 1

    def _line(self, node: Node) -> str:
        return f"line {node.start_point[0] + 1} of {self.scope.script.name}"

    def _all(self, nodes: Sequence[Node]) -> _Status:
        statuses = [self._run(node) for node in nodes if node.is_named and node.type != "comment"]
        return statuses[-1] if statuses else True

    def _branch(self, status: _Status, node: Node, *sides: Callable[[], _Status]) -> _Status:
        """Follow the first side if `status` is true, the second if false, and else both."""
        if status is not None:
            return sides[not status]()
        start, ends = self.scope, []
        self._steps += len(start.variables) // _VARIABLES_PER_STEP
        for side in sides:
            self.scope = start.copy()
            with contextlib.suppress(_Left):
                side()
                ends.append(self.scope)
        if not ends:
            raise _Left
        self.scope = _merged(ends, f"the condition on {self._line(node)}")
        return None

    def _run(self, node: Node) -> _Status:
        self._steps += 1
        if self._steps > MAX_SHELL_STEPS:
            raise InputError(f"it takes more than {MAX_SHELL_STEPS:,} steps; give the job's log.")
        parts = node.named_children
        match node.type:
            case "command":
                return self._command(node)
            case "variable_assignment":
                self._assign(node)
            case "declaration_command" | "unset_command":
                self._declare(node)
            case "function_definition":
                self._functions[source_of(parts[0])] = parts[-1]
            case "redirected_statement":
                return self._redirected(node)
            case "test_command":
                is_double = node.children[0].type == "[["
                return holds(self.scope.words(node.children[1:-1], not is_double), is_double)
            case "compound_statement" if node.children[0].type == "((":
                return self._arithmetic(node)
            case "negated_command":
                return negated(self._all(parts))
            case "list":
                status = self._run(parts[0])
                sides = lambda: self._run(parts[-1]), lambda: status
                is_and = node.children[1].type == "&&"
                return self._branch(status if is_and else negated(status), node, *sides)
            case "if_statement":
                return self._if(node.children)
            case "case_statement":
                items = [part for part in parts if part.type == "case_item"]
                return self._case(self.scope.text(parts[0]), items)
            case "for_statement" | "while_statement" | "c_style_for_statement":
                self._loop(node)
            case "subshell" | "pipeline":
                outer, self.scope = self.scope, self.scope.copy()
                self._block(*parts)
                self.scope = outer
                return None
            case _:
                return self._all(parts)
        return True

    def _assign(self, node: Node) -> str:
        target, value = node.children[0], node.child_by_field_name("value")
        name = source_of(target).partition("[")[0]
        old = self.scope.variables.get(name, []) if node.children[1].type == "+=" else []
        if target.type == "subscript":
            new = [unknown(f"the element that {self._line(node)} sets")]
        elif value and value.type == "array":
            new = old + self.scope.words(x for x in value.named_children if x.type != "comment")
        else:
            new = ["".join(old[:1]) + (self.scope.text(value) if value else ""), *old[1:]]
        check_length(sum(map(len, new)))
        # `ARGS="$ARGS --flag"` is the usual way to start a list, so there unset means empty.
        if name not in self.scope.variables and not self.unread:
            own = self.scope.elements(name)
            new = [each.replace(own[0], "") for each in new] if own and " " in "".join(new) else new
        self.scope.variables[name] = new
        return name

    def _declare(self, node: Node) -> None:
        keyword = node.children[0].type
        for part in node.named_children:
            if keyword == "local" and (local := re.match(r"\w+", source_of(part))):
                self._hidden.setdefault(local[0], self.scope.elements(local[0]))
            name = self._assign(part) if part.type == "variable_assignment" else source_of(part)
            if keyword == "unset":
                self.scope.variables[name] = []
            elif keyword == "export":
                self.scope.exported.add(name)

    def _forget(self, text: str, node: Node) -> None:
        for name in re.findall(r"(?<![\w$-])[A-Za-z_]\w*", text):
            self.scope.variables[name] = [unknown(f"what {self._line(node)} sets")]

    def _arithmetic(self, node: Node) -> _Status:
        if found := re.fullmatch(
            r"\(\(\s*(\w+)\s*(?:=(?!=)(.*)|[-+*/]=.*|\+\+|--)\s*\)\)", source_of(node)
        ):
            self.scope.variables[found[1]] = [self.scope.calculated(found[2] or found[0])]
            return None
        value = self.scope.arithmetic(node)
        return None if cause_in(value) else value != "0"

    def _if(self, parts: list[Node]) -> _Status:
        """Follow the parts of an `if`, or of an `elif` and what comes after it."""
        kinds = [part.type for part in parts]
        then = kinds.index("then")
        end = next((at for at, kind in enumerate(kinds) if kind.endswith("_clause")), len(kinds))

        def otherwise() -> _Status:
            if "elif_clause" in kinds:
                return self._if([*parts[end].children, *parts[end + 1 :]])
            return self._all(parts[end:])

        status = self._all(parts[:then])
        return self._branch(status, parts[0], lambda: self._all(parts[then:end]), otherwise)

    def _case(self, value: str, items: list[Node]) -> _Status:
        if not items:
            return True
        patterns = items[0].children_by_field_name("value")
        found = {source_of(x) == "*" or matches(value, self.scope.text(x)) for x in patterns}
        status = True if True in found else None if None in found else False
        body = items[0].named_children[len(patterns) :]
        sides = lambda: self._all(body), lambda: self._case(value, items[1:])
        return self._branch(status, items[0], *sides)

    def _loop(self, node: Node) -> None:
        body = node.named_children[-1]
        is_plain = not re.search(r"\bbreak\b", source_of(body))
        if node.type == "for_statement":
            name, values = source_of(node.named_children[0]), node.children_by_field_name("value")
            words = self.scope.words(values) if values else self.scope.elements("@")
            if is_plain and not cause_in("".join(words)):
                for word in words:
                    self.scope.variables[name] = [word]
                    self._block(body)
                return
            self._forget(name, node)
        elif node.type == "while_statement":
            for _ in range(_MOST_ROUNDS):
                status = self._all(node.named_children[:-1])
                if status is (node.children[0].type == "until"):
                    return
                if status is None or not is_plain:
                    break
                self._block(body)
        else:
            self._forget(source_of(node.named_children[0]).partition("=")[0], node)
        # The number of rounds is unknown. Two show every variable that a round changes.
        for _ in range(2):
            self._branch(None, node, lambda: self._block(body), lambda: None)

    def _redirected(self, node: Node) -> _Status:
        body, *redirects = node.named_children
        if body.type != "command":
            return self._run(body)
        heredoc = next((x for x in redirects if x.type == "heredoc_redirect"), None)
        redirects += heredoc.named_children if heredoc else []
        # The parser takes the words after `> log` for further destinations.
        targets = [self.scope.words(x.children_by_field_name("destination")) for x in redirects]
        if not heredoc:
            return self._command(body, [word for each in targets for word in each[1:]])
        text, words = self.scope.heredoc(heredoc), self.scope.words(body.named_children)
        if words == ["cat"]:
            self._written |= {each[0]: text for each in targets if each}
        elif words[:1] == ["read"] and "-d" in words:
            self.scope.variables[words[-1]] = [text.strip()]
        elif words[:1] == ["sbatch"]:
            with self._child([]):
                self.read_script(text, self.scope.script)
        elif _has_shell(words[-2:]):
            self.read_command([*words, "-c", text])
        else:
            self._command(body)
        return None

    def _command(self, node: Node, further: Sequence[str] = ()) -> _Status:
        settings = [x for x in node.named_children if x.type == "variable_assignment"]
        named = (x for x in node.named_children if x not in settings and "redirect" not in x.type)
        words, variables = [*self.scope.words(named), *further], self.scope.variables
        match words:
            case [] | ["true" | ":", *_]:
                return True
            case ["false"]:
                return False
            case ["test", *rest] | ["[", *rest, "]"]:
                return holds(rest, has_patterns=False)
            # An exit before any launch is a check of the arguments or the machine.
            case [name, *_] if name in ("return", "continue") or (name == "exit" and self.commands):
                self._left += [] if name == "exit" else [self.scope.copy()]
                raise _Left
            case ["shift", *count] if (by := "".join(count) or "1").isdecimal():
                variables["@"] = self.scope.elements("@")[int(by[:9]) :]
            case ["set", "--", *rest]:
                variables["@"] = rest
            case ["set", "-a"] | ["set", "-o", "allexport"]:
                self.scope.exported.update(re.findall(r"(\w+)=", source_of(node.parent or node)))
            case ["cd" | "pushd", folder]:
                variables["PWD"] = [os.path.join(*self.scope.elements("PWD"), folder)]
            case ["source" | ".", name, *_]:
                self._source(name)
            case ["eval", *rest]:
                self._block(parse_shell(" ".join(rest), f"the eval on {self._line(node)}"))
            case [name, *rest] if name in self._functions:
                self._call(self._functions[name], rest)
            case ["let", text] if found := _ASSIGNMENT.fullmatch(text):
                variables[found[1]] = [self.scope.calculated(found[2])]
            case [name, *rest] if name in _SETS_NAMES and (name != "printf" or "-v" in rest):
                self._forget(" ".join(word.partition("=")[0] for word in rest), node)
                return None
            case [name, *_] if ARGUMENT.match(name):
                if self.is_wanted(words) and not self._is_running:
                    raise InputError(
                        f"Bash would not pass on the arguments from {self._line(node)}; remove "
                        "the comment or blank line before them, or add the missing backslash."
                    )
            case [name, *_] if not _PRINTERS.fullmatch(name):
                outer, self.scope = self.scope, self.scope.copy()
                self.scope.exported.update(map(self._assign, settings))
                self.read_command(words)
                self.scope = outer
                return None
        return True if words[0] in ("echo", "cd", "source", ".", "shift", "mkdir") else None

    def _call(self, body: Node, arguments: list[str]) -> None:
        outer, self._hidden = self._hidden, {"@": self.scope.elements("@")}
        self.scope.variables["@"] = arguments
        self._block(body)
        self.scope.variables |= self._hidden
        self._hidden = outer

    def _source(self, name: str) -> None:
        program = None
        if path := self._here([]).find(name):
            with contextlib.suppress(InputError):
                program = parse_shell(read_text(path, MAX_SCRIPT_BYTES), name)
        if program:
            self._block(program)
        else:
            self.unread.append(Path(name).name if not cause_in(Path(name).name) else "a file")
            self.scope.is_complete = False


def _has_shell(words: Sequence[str]) -> bool:
    """Return whether the words end with a shell and its options."""
    program = next((word for word in reversed(words) if not word.startswith("-")), "")
    return program.rpartition("/")[2] in _SHELLS


def _merged(scopes: Sequence[Scope], cause: str) -> Scope:
    merged = scopes[0]
    for other in scopes[1:]:
        for name in merged.variables.keys() | other.variables.keys():
            first, second = (each.variables.get(name) for each in (merged, other))
            if first != second:
                merged.variables[name] = _either_value(first or [], second or [], cause)
        merged.exported |= other.exported
        merged.is_complete &= other.is_complete
    return merged


def _either_value(first: list[str], second: list[str], cause: str) -> list[str]:
    words = either(" ".join(first).split(), " ".join(second).split(), cause)
    return words if max(len(first), len(second)) > 1 else [" ".join(words)]
