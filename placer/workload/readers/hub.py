"""Finds a Hugging Face model's config.json by the model's name."""

import os
import re
from pathlib import Path

from placer.errors import InputError, quoted
from placer.files.text import read_text

_CONFIG = "config.json"
_NAME = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)


def is_hub_name(source: str) -> bool:
    """Return whether this has the form org/name, and is not the mistyped path of a file."""
    is_file_name = source.lower().endswith((".json", ".toml", ".gz"))
    return bool(_NAME.fullmatch(source)) and not is_file_name


def hub_home() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.expanduser(os.environ.get("HF_HOME") or f"{cache}/huggingface"))


def cached_config(name: str) -> Path | None:
    """Look in the cache. Its layout is documented, so this needs no `huggingface_hub`."""
    cache = os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE")
    folder = Path(os.path.expanduser(cache)) if cache else hub_home() / "hub"
    folder /= "models--" + name.replace("/", "--")
    if not os.path.isfile(main := folder / "refs" / "main"):
        return None
    path = folder / "snapshots" / read_text(main).strip() / _CONFIG
    return path if os.path.isfile(path) else None


def download_config(name: str) -> Path:
    lacking = f"--model {quoted(name)} is neither a file nor in the Hugging Face cache"
    try:
        from huggingface_hub import errors, hf_hub_download
    except ImportError:
        raise InputError(
            f"{lacking}; give its config.json, or `pip install huggingface_hub` to download it."
        ) from None
    try:
        return Path(hf_hub_download(name, _CONFIG))
    except errors.GatedRepoError:
        problem = "the model is gated; accept its terms on the Hub and run `hf auth login`"
    except errors.RepositoryNotFoundError:
        problem = "the Hub has no such model; check the name, or for a private one `hf auth login`"
    except errors.LocalEntryNotFoundError:
        problem = "the Hub is out of reach, or HF_HUB_OFFLINE is set; give its config.json"
    except errors.EntryNotFoundError:
        problem = "the model has no config.json on the Hub; describe it in a TOML file"
    except Exception as error:  # each release of the library has another HTTP client
        problem = f"the download failed with {quoted(str(error), 120)}; give its config.json"
    raise InputError(f"{lacking}, and {problem}.")
