"""Tells which framework a file or a command is for."""

from collections.abc import Mapping, Sequence
from typing import Any

from placer.workload.readers.configs import megatron
from placer.workload.readers.configs.entries import Entries
from placer.workload.readers.configs.written import WrittenJob


def read_job(flags: Mapping[str, Any], command: Sequence[str] = ()) -> WrittenJob:
    args = Entries.of_words(command, "the command")
    found = [megatron.megatron_config(args)] if megatron.is_megatron(args, list(command)) else []
    return WrittenJob(found, flags)
