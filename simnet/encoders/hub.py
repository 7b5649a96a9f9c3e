"""Files from the Hugging Face hub, each downloaded once.

A repository is named as OWNER/NAME or OWNER/NAME@REVISION. The hub's cache keeps the files of each
commit in a snapshot, which is a folder named after that commit.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from data_tools.errors import InputError
from data_tools.io.progress import warn
from data_tools.io.storage import cache_dir, is_writable

_MAIN = "main"


class HubError(InputError):
    def __init__(self, message: str, status: int | None) -> None:
        super().__init__(message)
        self.status = status
        """The HTTP status, if the hub answered."""


def is_hub_name(name: str) -> bool:
    return re.fullmatch(r"\w[\w.-]*/[\w.-]+(@[\w./-]+)?", name, re.ASCII) is not None


def split_name(name: str) -> tuple[str, str]:
    """The repository and the revision, which is empty if none is named."""
    repo, _, revision = name.partition("@")
    return repo, revision


def download(repo: str, file: str, revision: str, remedy: str, again: bool = False) -> Path:
    """One file. A copy in the cache is used without asking the hub, unless `again` is set."""
    if not again:
        for folder in _snapshots_at(repo, revision):
            if (folder / file).is_file():
                return folder / file
    return _fetch(repo, file, revision, remedy, again)


def download_model(name: Path, files: Sequence[str]) -> Path:
    """The folder of a SimNet model, brought up to date if the hub can be reached."""
    try:
        return snapshot(name.as_posix(), files, update=True)
    except HubError as error:
        raise InputError(f"{name} holds no model here, as it is no folder. {error}") from error


def snapshot(
    name: str,
    files: Sequence[str],
    remedy: str = "",
    *,
    one_of: Sequence[str] = (),
    update: bool = False,
) -> Path:
    """The folder of one commit, with all of `files` and at least one of `one_of`.

    The hub is asked only if the cache has no such folder, or for an `update`. If the hub fails,
    an earlier download is used.
    """

    def is_whole(folder: Path) -> bool:
        has_one = not one_of or any((folder / file).is_file() for file in one_of)
        return has_one and all((folder / file).is_file() for file in files)

    repo, revision = split_name(name)
    cached = [folder for folder in _snapshots_at(repo, revision) if is_whole(folder)]
    if cached and not update:
        return cached[0]
    try:
        return _fetch_snapshot(repo, revision, files, one_of, remedy)
    except HubError as error:
        if not cached and revision in ("", _MAIN):
            # An update moves the cache's main branch before all of its files have arrived.
            cached = [folder for folder in _earlier_snapshots_of_main(repo) if is_whole(folder)]
        if not cached:
            raise
        warn(f"Using the earlier download {repo}@{cached[0].name}. {error}")
        return cached[0]


def cached_snapshots(repo: str) -> list[Path]:
    """The newest comes first."""
    folders = [folder for home in _homes(repo) for folder in home.glob("snapshots/*")]
    return sorted(folders, key=lambda folder: folder.stat().st_mtime, reverse=True)


def _snapshots_at(repo: str, revision: str) -> list[Path]:
    """Where each cache would hold a branch, a tag or a commit."""
    return [
        home / "snapshots" / _refs(home).get(revision or _MAIN, revision) for home in _homes(repo)
    ]


def _earlier_snapshots_of_main(repo: str) -> list[Path]:
    """Those that were downloaded as another branch or a tag are left out."""
    refs = [ref for home in _homes(repo) for ref in _refs(home).items()]
    if not any(name == _MAIN for name, _ in refs):
        return []
    others = {commit for name, commit in refs if name != _MAIN}
    return [folder for folder in cached_snapshots(repo) if folder.name not in others]


def _refs(home: Path) -> dict[str, str]:
    """The commit of each branch and tag, as it was last downloaded."""
    files = [path for path in (home / "refs").rglob("*") if path.is_file()]
    return {
        path.relative_to(home / "refs").as_posix(): path.read_text(errors="replace")
        for path in files
    }


def _homes(repo: str) -> list[Path]:
    """The repository's folder in the usual cache, and in SimNet's."""
    from huggingface_hub import constants

    name = "models--" + repo.replace("/", "--")
    return [Path(constants.HF_HUB_CACHE) / name, cache_dir() / "hub" / name]


def _fetch_snapshot(
    repo: str, revision: str, files: Sequence[str], one_of: Sequence[str], remedy: str
) -> Path:
    """The first file settles the commit, so a push during the download can't mix two."""
    folder = _fetch(repo, files[0], revision, remedy).parent
    for file in files[1:]:
        _fetch(repo, file, folder.name, remedy)
    absent = []
    for file in one_of:
        try:
            _fetch(repo, file, folder.name, remedy)
        except HubError as error:
            absent.append(error)
            if error.status not in (403, 404):
                raise
    if one_of and len(absent) == len(one_of):
        raise absent[0]
    return folder


def _fetch(repo: str, file: str, revision: str, remedy: str, again: bool = False) -> Path:
    from huggingface_hub import constants, hf_hub_download

    cache = Path(constants.HF_HUB_CACHE)
    if not is_writable(cache):
        cache = cache_dir() / "hub"
        constants.HF_HUB_DISABLE_XET = True  # Xet's client writes to the home folder
    options: Any = {"cache_dir": cache, "force_download": again}
    try:
        return Path(hf_hub_download(repo, file, revision=revision or _MAIN, **options))
    except Exception as error:  # The hub's client and its HTTP library share no base class.
        status, cause = _explain(error, repo, revision)
        if status in (403, 404) and re.fullmatch(r"[0-9a-f]{40}", revision):
            # Some mirrors serve only the main branch, which will do if it is at this commit.
            with suppress(Exception):
                path = Path(hf_hub_download(repo, file, revision=_MAIN, **options))
                if path.parent.name == revision:
                    return path
        failure = f"{file} can't be downloaded from {repo} on the Hugging Face hub."
        raise HubError(f"{failure} {cause} {remedy}".strip(), status) from error


def _explain(error: BaseException, repo: str, revision: str) -> tuple[int | None, str]:
    """The HTTP status and the cause. The hub's client wraps most failures in a general one."""
    from huggingface_hub import errors

    while error.__cause__ and not isinstance(error, errors.HfHubHTTPError):
        error = error.__cause__
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
    detail = str(error).strip().partition("\n")[0] or type(error).__name__

    if isinstance(error, errors.HFValidationError) and repo.endswith("."):
        cause = "An id can't end in a full stop, so leave that out."
    elif isinstance(error, errors.HFValidationError):
        cause = f"That is no valid id ({detail})."
    elif isinstance(error, errors.GatedRepoError):
        cause = "The model is gated. Accept its terms on its page, and run `hf auth login`."
    elif isinstance(error, errors.RevisionNotFoundError):
        cause = f"It has no revision {revision or _MAIN}."
    elif isinstance(error, errors.EntryNotFoundError):
        cause = "The model has no such file."
    elif status in (401, 404):
        cause = "It was not found. Check the id. A private model needs `hf auth login`."
    elif status == 429:
        cause = "The hub got too many requests (429). Wait, or run `hf auth login` for more."
    elif status:
        cause = f"The server answered with the status {status}."
    elif type(error).__name__ == "ProxyError":
        cause = f"The proxy refused the connection ({detail}). Check HTTPS_PROXY."
    else:
        cause = f"The transfer failed ({detail})."
    return status, cause
