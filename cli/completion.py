"""What the shell offers for a flag's value. With no match it offers files."""

from collections.abc import Callable, Iterable
from importlib import resources

Completer = Callable[[str], list[str]]


def _completer(names: Callable[[], Iterable[str]]) -> Completer:
    def complete(incomplete: str) -> list[str]:
        return sorted(name for name in names() if name.startswith(incomplete))

    return complete


def words(*names: str) -> Completer:
    return _completer(lambda: names)


def _stems(package: str) -> list[str]:
    """List a package's TOML files by name, which is much quicker than loading them."""
    files = resources.files(package).iterdir()
    return [file.name.removesuffix(".toml") for file in files if file.name.endswith(".toml")]


def _gpus() -> Iterable[str]:
    from placer.gpus import GPUS

    return GPUS


def _baselines() -> Iterable[str]:
    from placer.solve.baselines.registry import PEERS, USUAL

    return *USUAL, *PEERS, "all"


def _policies() -> Iterable[str]:
    from placer.replay.policies.registry import POLICIES

    return *POLICIES, "all"


models = _completer(lambda: _stems("placer.models"))
fabrics = _completer(lambda: [*_stems("placer.fabric.presets"), "slurm"])
gpus, baselines, policies = _completer(_gpus), _completer(_baselines), _completer(_policies)
routings = words("ecmp", "adaptive", "pinned")
