"""Get a model's files from the Hugging Face hub. A file that is already here causes no connection."""

import errno
import json
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from histograde.encoders.presets import find_preset
from histograde.encoders.spec import CONFIG_FILE, PICKLED_WEIGHTS_FILE, WEIGHTS_FILE
from histograde.execution.errors import HistogradeError
from histograde.execution.progress import log

_INDEX_FILE = f"{WEIGHTS_FILE}.index.json"
_WEIGHT_FILES = (WEIGHTS_FILE, _INDEX_FILE, PICKLED_WEIGHTS_FILE)
_BY_HAND = "With no network, copy its folder from another machine and give that as --encoder."


def fetch_model(hub_id: str, revision: str | None) -> Path:
    """Return the folder, named after its revision, that holds the model's configuration and weights."""
    config = fetch_file(hub_id, CONFIG_FILE, revision)
    if config is None:
        raise HistogradeError(f"{hub_id} has no {CONFIG_FILE}, so it is not a timm or transformers model.")
    folder = config.parent
    if not any((folder / name).exists() for name in _WEIGHT_FILES):
        log.info("Downloading %s, once.", hub_id)
        if not any(fetch_file(hub_id, name, folder.name) for name in _WEIGHT_FILES):
            raise HistogradeError(f"{hub_id} has no PyTorch or safetensors weights. Choose another encoder.")
    for shard in _shards(folder):
        fetch_file(hub_id, shard, folder.name)
    return folder


def fetch_file(hub_id: str, name: str, revision: str | None) -> Path | None:
    """Return the path of one of the model's files, downloading it if needed, or None if it has no such file."""
    try:
        cached = huggingface_hub.try_to_load_from_cache(hub_id, name, revision=revision)
        if cached is not None:  # a path, or a note that the hub has no such file
            return Path(cached) if isinstance(cached, str) else None
        return Path(huggingface_hub.hf_hub_download(hub_id, name, revision=revision))
    except errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:  # the client passes on those of its HTTP library and of Xet, which share no base class
        raise HistogradeError(_advice(hub_id, error)) from error


def is_downloaded(hub_id: str) -> bool:
    """Say whether all of the model's weights are in the hub's cache on this machine."""
    cached = (huggingface_hub.try_to_load_from_cache(hub_id, name) for name in _WEIGHT_FILES)
    folders = [Path(path).parent for path in cached if isinstance(path, str)]
    return any(all((folder / shard).is_file() for shard in _shards(folder)) for folder in folders)


def _shards(folder: Path) -> set[str]:
    index = folder / _INDEX_FILE
    return set(json.loads(index.read_bytes())["weight_map"].values()) if index.exists() else set()


def _advice(hub_id: str, error: Exception) -> str:
    """Return the cause of a failed download, and its cure."""
    # The client reports most refusals as a file that is not in its cache, caused by the hub's answer.
    cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else error
    status = cause.response.status_code if isinstance(cause, errors.HfHubHTTPError) else None
    preset, page = find_preset(hub_id), f"https://huggingface.co/{hub_id}"
    gated = isinstance(cause, errors.GatedRepoError) or (preset is not None and preset[1].gated)
    if status == 401 and gated and not huggingface_hub.get_token():
        return f"{hub_id} is gated. Accept its terms at {page}, then run `hf auth login`, or set HF_TOKEN."
    if status == 403 and isinstance(cause, errors.GatedRepoError):
        return f"{hub_id} is gated, and your account has no access yet. Ask for it at {page}, and wait for approval."
    if isinstance(cause, errors.RevisionNotFoundError):
        return f"The hub no longer has the revision of {hub_id} that is needed. Give a copy of it as --encoder."
    if isinstance(cause, errors.HFValidationError | errors.RepositoryNotFoundError) and not (preset or gated):
        return f"{hub_id} is neither a folder here nor a model on the hub. Check its name; if it is private, log in."
    if status == 401:
        return f"The hub refused your token for {hub_id} (401). Run `hf auth login` again, or correct HF_TOKEN."
    if status == 403:
        return (
            f"Downloading {hub_id} is forbidden (403). Allow your token to read gated repositories, in its settings on "
            f"the hub. A firewall may also answer so. {_BY_HAND}"
        )
    if status == 429:
        return (
            f"The hub has had too many requests from here (429), so {hub_id} was not downloaded. Wait a few minutes "
            "and run the command again. `hf auth login` raises the limit."
        )
    if status is not None:
        return f"The hub answered {status} for {hub_id}. Try again later. {_BY_HAND}"
    if isinstance(error, errors.LocalEntryNotFoundError):
        return f"{hub_id} could not be downloaded. Check its name, the network and HF_HUB_OFFLINE. {_BY_HAND}"
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS):
        return (
            f"{hub_id} cannot be stored ({error.strerror}). Set HF_HOME to a folder that has room and may be written."
        )
    return f"The download of {hub_id} was cut off ({type(error).__name__}). Run the command again. {_BY_HAND}"
