"""Tells which frameworks a command is for, how many ranks it starts, and which files it names."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from placer.errors import InputError, quoted
from placer.files.documents import parse_document
from placer.files.text import read_text
from placer.files.yaml_documents import parse_documents
from placer.workload.readers.configs import (
    accelerate,
    bridge,
    deepspeed,
    megatron,
    torchtitan,
    verl,
)
from placer.workload.readers.configs.entries import Entries
from placer.workload.readers.configs.written import (
    Framework,
    JobConfig,
    WrittenJob,
    hidden_by,
    sized,
)
from placer.workload.readers.hub import hub_home
from placer.workload.readers.shell.commands import ShellCommand
from placer.workload.readers.shell.doubt import MARK, cause_in

_TORCHRUN = re.compile(r"torchrun|ft_launcher|torch\.distributed\.(run|launch)")
_PROGRAM = re.compile(r"python[\d.]*|.*\.py|-m|bash|sh")
_ACCELERATE = re.compile(r"accelerate([-.]launch|\.commands\.launch)?")
_SRUN = re.compile("srun")
_SRUN_DEFAULTS = {
    "nodes": "SLURM_NNODES",
    "ntasks": "SLURM_NTASKS",
    "ntasks_per_node": "SLURM_NTASKS_PER_NODE",
}


class _SizeFlags(NamedTuple):
    """A launcher's flags for its hosts, its ranks on each, and its ranks in all."""

    hosts: tuple[str, ...]
    each: tuple[str, ...]
    total: tuple[str, ...] = ()

    def gpus(self, args: Entries, _: WrittenJob) -> int | None:
        if total := args.size(*self.total):
            return total
        # An elastic job gives a range, which says its size only if both ends are equal.
        fixed = re.fullmatch(r"(\d{1,7}):\1", args.text(*self.hosts) or "")
        hosts, each = int(fixed[1]) if fixed else args.size(*self.hosts), args.size(*self.each)
        return hosts * each if hosts and each else None


_SIZE_FLAGS = {
    _TORCHRUN: _SizeFlags(("nnodes",), ("nproc_per_node",)),
    re.compile("deepspeed"): _SizeFlags(("num_nodes",), ("num_gpus",)),
    re.compile("mpirun|mpiexec"): _SizeFlags((), ("npernode", "N", "ppn"), ("np", "n")),
    _SRUN: _SizeFlags(("N", "nodes"), ("ntasks_per_node",), ("n", "ntasks")),
}


def is_training(words: list[str]) -> bool:
    """Return whether a command has the arguments of a framework that placer knows."""
    args = Entries.of_words(words, "")
    return (
        verl.is_verl(args)
        or bridge.is_bridge(args)
        or torchtitan.is_torchtitan(args, words)
        or megatron.is_megatron(args, words)
        or accelerate.is_trainer(args)
        or args.has(*deepspeed.CONFIG_FLAGS)
        or (_after(_ACCELERATE, words) is not None and any(x.endswith("launch") for x in words))
    )


def configs_of_command(command: ShellCommand, where: str) -> Iterator[JobConfig]:
    """Yield the training loop's own settings first, since the first defaults hold."""
    words = command.words
    args = Entries.of_words(words, where)
    if verl.is_verl(args):
        yield verl.verl_config(args)
        return
    if bridge.is_bridge(args):
        yield bridge.bridge_config(args)
    elif torchtitan.is_torchtitan(args, words):
        yield _torchtitan(command, args)
    elif megatron.is_megatron(args, words):
        yield megatron.megatron_config(args)
    launch = _accelerate(command, args)
    yield from _deepspeed(command, launch.entries if launch else args)
    if launch:
        yield launch
    if accelerate.is_trainer(args):
        yield JobConfig(accelerate.TRAINER, args)
    if not launch:
        yield from _size(command, where)


def _after(launcher: re.Pattern[str], words: list[str]) -> list[str] | None:
    """Return a launcher's own arguments, if the command has that launcher."""
    names = [word.rpartition("/")[2] for word in words]
    at = next((at for at, name in enumerate(names) if launcher.fullmatch(name)), None)
    if at is None:
        return None
    own = itertools.takewhile(lambda word: not _PROGRAM.fullmatch(word), words[at + 1 :])
    return [re.sub(r"^(-[Nn])(?=\d)", r"\1=", word) for word in own]


def _named_file(command: ShellCommand, name: str, where: str) -> Entries | None:
    """Read a TOML, JSON or YAML file that the command names, if it is there."""
    if name in command.written:
        # A value that is not known has to be a string for the rest to be read.
        text = re.sub(rf"(?<=[:=] ){MARK.pattern}", r'"\g<0>"', command.written[name])
        where = f"the file that {where} writes"
    elif path := command.find(name):
        text, where = read_text(path), str(path)
    else:
        return None
    if name.endswith((".yaml", ".yml")):
        documents = parse_documents(text, where)
        if not (documents and isinstance(documents[0], dict)):
            raise InputError(f"{where} holds no settings; check the file.")
        return Entries.of_document(documents[0], where)
    return Entries.of_document(parse_document(text, where), where)


def _missing(name: str, args: Entries, *settings: str) -> JobConfig:
    cause = cause_in(name)
    file = (
        f"a file whose name depends on {cause}" if cause else f"{quoted(name)}, which is not here"
    )
    return JobConfig(
        hidden_by(f"settings come from {file} (add it with --config)", *settings), args
    )


def _torchtitan(command: ShellCommand, args: Entries) -> JobConfig:
    if not args.has(torchtitan.CONFIG_FILE):
        return torchtitan.recipe_config(args, command.words)
    name = str(args.values[torchtitan.CONFIG_FILE[2:]])
    if config := _named_file(command, name, args.where):
        return torchtitan.torchtitan_config(args.over(config))
    usual = _missing(name, args, "tp", "pp").framework.usual
    return JobConfig(torchtitan.TORCHTITAN._replace(usual=usual), args)


def _accelerate(command: ShellCommand, args: Entries) -> JobConfig | None:
    if (own := _after(_ACCELERATE, command.words)) is None:
        return None
    given = Entries.of_words(own, args.where).values.get("config_file")
    name = str(given or hub_home() / "accelerate" / "default_config.yaml")
    if config := _named_file(command, name, args.where):
        return JobConfig(accelerate.ACCELERATE, args.over(accelerate.as_flags(config)))
    usual = _missing(name, args, "zero").framework.usual if given else accelerate.ACCELERATE.usual
    return JobConfig(accelerate.ACCELERATE._replace(usual=usual), args)


def _deepspeed(command: ShellCommand, args: Entries) -> Iterator[JobConfig]:
    names = (args.values.get(flag) for flag in deepspeed.CONFIG_FLAGS if args.has(flag))
    if name := next((name for name in names if isinstance(name, str)), None):
        config = _named_file(command, name, args.where)
        yield JobConfig(deepspeed.DEEPSPEED, config) if config else _missing(name, args, "zero")


def named_by_accelerate(config: Entries, command: ShellCommand) -> Iterator[JobConfig]:
    """Yield an Accelerate file's settings, after those of the DeepSpeed file that it names."""
    yield from _deepspeed(command, config := accelerate.as_flags(config))
    yield JobConfig(accelerate.ACCELERATE, config)


def _size(command: ShellCommand, where: str) -> Iterator[JobConfig]:
    """Yield the ranks that the innermost launcher starts."""
    for launcher, flags in _SIZE_FLAGS.items():
        if (own := _after(launcher, command.words)) is None:
            continue
        args, usual = Entries.of_words(own, where), {}
        if launcher is _TORCHRUN and not args.unread:
            usual = {"nnodes": "1"}
        elif launcher is _SRUN:
            is_sized = args.has(*flags.hosts, *flags.each)
            usual = {
                flag: "".join(command.variables.get(variable, ()))
                for flag, variable in _SRUN_DEFAULTS.items()
                if not (flag == "ntasks" and is_sized)
            }
        rules = {"gpus": flags.gpus, "ranks_per_host": sized(*flags.each)}
        yield JobConfig(Framework(rules, {}), args.over(Entries(usual, where)))
        return
