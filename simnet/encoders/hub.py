"""Files from the Hugging Face hub, each downloaded once."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

from data_tools.errors import InputError
from data_tools.io.storage import cache_dir, is_writable


def download(repo: str, file: str, revision: str, remedy: str, again: bool = False) -> Path:
    """A copy in the cache is used without asking the hub, unless it is fetched `again`."""
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    usual, ours = Path(constants.HF_HUB_CACHE), cache_dir() / "hub"
    revisions = dict.fromkeys([revision or "main", "main"])  # some mirrors serve only main
    for folder, each in () if again else product((usual, ours), revisions):
        if isinstance(cached := try_to_load_from_cache(repo, file, folder, each), str):
            return Path(cached)
    folder = _writable_cache()
    for each in revisions:
        try:
            options: Any = {"revision": each, "cache_dir": folder, "force_download": again}
            return Path(hf_hub_download(repo, file, **options))
        except Exception as error:  # The hub's client and its HTTP library share no base class.
            reason = str(error.__cause__ or error).strip().partition("\n")[0]
    raise InputError(
        f"{file} can't be downloaded from {repo} on the Hugging Face hub ({reason}). {remedy}"
    )


def download_model(name: Path, files: Sequence[str]) -> Path:
    """The folder of OWNER/NAME[@REVISION]. Without a connection, an earlier download serves."""
    from huggingface_hub import hf_hub_download

    repo, _, revision = name.as_posix().partition("@")
    cache = _writable_cache()
    try:
        folders = {
            Path(hf_hub_download(repo, file, revision=revision or None, cache_dir=cache)).parent
            for file in files
        }
    except Exception as error:  # The hub's client and its HTTP library share no base class.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{name} holds no model: there is no such folder, and the Hugging Face hub gave no "
            f"SimNet model of that name ({reason}). Check the name. A private model needs "
            "`hf auth login`."
        ) from error
    if len(folders) > 1:
        raise InputError(f"{name} changed on the hub during the download. Run the command again.")
    return folders.pop()


def _writable_cache() -> Path:
    from huggingface_hub import constants

    if is_writable(usual := Path(constants.HF_HUB_CACHE)):
        return usual
    constants.HF_HUB_DISABLE_XET = True  # Xet's client writes to the home folder
    return cache_dir() / "hub"
