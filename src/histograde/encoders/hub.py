"""Get a model's files from the Hugging Face hub. A file that is already here causes no connection."""

import json
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from histograde.encoders.spec import CONFIG_FILE, WEIGHTS_FILE
from histograde.execution.errors import HistogradeError
from histograde.execution.progress import log

PICKLED_WEIGHTS_FILE = "pytorch_model.bin"
_INDEX_FILE = f"{WEIGHTS_FILE}.index.json"
_WEIGHT_FILES = (WEIGHTS_FILE, _INDEX_FILE, PICKLED_WEIGHTS_FILE)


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
    if (folder / _INDEX_FILE).exists():
        for shard in set(json.loads((folder / _INDEX_FILE).read_bytes())["weight_map"].values()):
            fetch_file(hub_id, shard, folder.name)
    return folder


def fetch_file(hub_id: str, name: str, revision: str | None) -> Path | None:
    """Return the path of one of the model's files, downloading it if needed, or None if it has no such file."""
    offline = "With no network, copy its folder from another machine and give that as --encoder."
    try:
        cached = huggingface_hub.try_to_load_from_cache(hub_id, name, revision=revision)
        if cached is not None:  # a path, or a note that the hub has no such file
            return Path(cached) if isinstance(cached, str) else None
        return Path(huggingface_hub.hf_hub_download(hub_id, name, revision=revision))
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.GatedRepoError as error:
        raise HistogradeError(
            f"{hub_id} is gated. Accept its terms at https://huggingface.co/{hub_id}, then run `hf auth login`."
        ) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise HistogradeError(f"{hub_id} is neither a folder here nor a model on the hub. Check its name.") from error
    except (errors.LocalEntryNotFoundError, errors.HfHubHTTPError) as error:
        raise HistogradeError(f"{hub_id} could not be downloaded. Check its name and the network. {offline}") from error
