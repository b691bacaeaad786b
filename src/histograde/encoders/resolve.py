"""Find the encoder that a user names or a grader records. The usual cases import no torch."""

import json
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from histograde.encoders.hub import PICKLED_WEIGHTS_FILE, fetch_file, fetch_model
from histograde.encoders.presets import PRESETS, find_preset
from histograde.encoders.spec import CONFIG_FILE, RECIPE_FILE, WEIGHTS_FILE, Encoder, EncoderPin, Recipe, network_files
from histograde.execution.cache import cache_entry, is_cached
from histograde.execution.digests import digest
from histograde.execution.errors import HistogradeError
from histograde.execution.files import PathLike, atomic_file, cache_folder, write_text

_PREPROCESSOR_FILE = "preprocessor_config.json"
_LARGE_BYTES = 10_000_000
_SETTLED_SECONDS = 5
_DIGEST_BYTES = 32


def resolve_encoder(encoder: PathLike) -> Encoder:
    """Find the encoder by trying, in order, a preset, a local folder, `ARCHITECTURE:FILE`, a hub id and a timm name."""
    name = str(encoder)
    if isinstance(encoder, str) and (found := find_preset(name)):
        return _from_hub(found[0], found[1].hub_id, None, found[1].recipe)
    path = Path(name).expanduser()
    if path.is_dir():
        return _from_folder(path)
    if path.is_file():
        raise HistogradeError(f"Name the architecture of {name} before it, as in --encoder resnet50:{name}")
    prefix, _, rest = name.partition(":")
    if prefix in ("hf-hub", "hf_hub", "timm") and rest:
        return resolve_encoder(rest)
    if rest:
        return _from_weights_file(prefix, Path(rest).expanduser())
    return _from_hub(name, name if "/" in name else _timm_hub_id(name), None, None)


def restore_encoder(pin: EncoderPin, location: PathLike | None = None) -> Encoder:
    """Find the encoder that `pin` records, on the hub or at `location`, and refuse any other weights."""
    if location is not None:
        encoder = _pinned(pin.name, resolve_encoder(location).folder, pin.recipe, pin.hub_id, pin.revision)
    elif pin.hub_id is not None:
        encoder = _from_hub(pin.name, pin.hub_id, pin.revision, pin.recipe)
    else:
        raise HistogradeError(f"The encoder {pin.name} came from local files. Give their place with --encoder.")
    if encoder.pin.fingerprint != pin.fingerprint:
        raise HistogradeError(
            f"The weights of {location or pin.hub_id} are not those of the {pin.name} that is needed here, so its "
            "vectors would differ. Give a folder that holds the original weights with --encoder."
        )
    return encoder


def save_encoder(encoder: Encoder, folder: Path) -> None:
    """Write a folder that `resolve_encoder` reads back with the same fingerprint."""
    for path in network_files(encoder.folder):
        with atomic_file(folder / path.name) as temporary:
            shutil.copyfile(path, temporary)
    write_text(folder / RECIPE_FILE, encoder.pin.recipe.model_dump_json(indent=2))


def _from_hub(name: str, hub_id: str, revision: str | None, recipe: Recipe | None) -> Encoder:
    folder = fetch_model(hub_id, revision)
    if recipe is None and "architecture" not in _read_json(folder / CONFIG_FILE):
        fetch_file(hub_id, _PREPROCESSOR_FILE, folder.name)
    return _pinned(name, _without_pickle(folder), recipe or _stated_recipe(folder), hub_id, folder.name)


def _from_folder(folder: Path) -> Encoder:
    return _pinned(folder.resolve().name, _without_pickle(folder), _stated_recipe(folder))


def _from_weights_file(architecture: str, weights: Path) -> Encoder:
    if not weights.is_file():
        raise HistogradeError(f"The weights file {weights} does not exist.")
    timm_name = found[1].hub_id if (found := find_preset(architecture)) else f"timm/{architecture}"
    if not timm_name.startswith("timm/"):
        raise HistogradeError(f"{architecture} is not a timm architecture. Give its whole folder as --encoder.")
    config = json.dumps({"architecture": timm_name.removeprefix("timm/").partition(".")[0], "pretrained_cfg": {}})
    return _pinned(f"{architecture}:{weights.name}", _repacked(config.encode(), weights), Recipe())


def _timm_hub_id(name: str) -> str:
    if "." in name:
        return f"timm/{name}"
    import timm

    if timm.is_model(name) and (hub_id := timm.get_pretrained_cfg(name).hf_hub_id):
        return hub_id
    raise HistogradeError(
        f"No encoder is named {name!r}. Give a timm or transformers id, a folder, or one of: {', '.join(PRESETS)}."
    )


def _pinned(name: str, folder: Path, recipe: Recipe, hub_id: str | None = None, revision: str | None = None) -> Encoder:
    # Defaults are left out, so that a field added later changes no fingerprint that users have stored.
    stated = json.dumps(recipe.model_dump(mode="json", exclude_defaults=True), sort_keys=True)
    fingerprint = _fingerprint(stated.encode(), network_files(folder))
    return Encoder(
        EncoderPin(name=name, hub_id=hub_id, revision=revision, recipe=recipe, fingerprint=fingerprint), folder
    )


def _fingerprint(text: bytes, files: Iterable[Path]) -> str:
    return digest(text, *map(_file_digest, files))[:32]


def _file_digest(path: Path) -> bytes:
    """A large file's digest is remembered, since gigabytes of weights would delay every start by seconds."""
    status = path.stat()
    # Unlike the date of the content, that of the last change cannot be set back, nor is it kept by a copy.
    state = path.resolve(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    note = cache_folder("digests") / digest(repr(state))[:32]
    with suppress(OSError):
        if len(known := note.read_bytes()) == _DIGEST_BYTES:
            return known
    found = bytes.fromhex(digest(path))
    # A file that has only just been written could change again within one tick of its disk's clock.
    if status.st_size > _LARGE_BYTES and time.time() - status.st_ctime > _SETTLED_SECONDS:
        with suppress(OSError), atomic_file(note) as temporary:
            temporary.write_bytes(found)
    return found


def _without_pickle(folder: Path) -> Path:
    if len(network_files(folder)) > 1 and (folder / CONFIG_FILE).is_file():
        return folder
    if (folder / PICKLED_WEIGHTS_FILE).is_file() and (folder / CONFIG_FILE).is_file():
        return _repacked((folder / CONFIG_FILE).read_bytes(), folder / PICKLED_WEIGHTS_FILE)
    raise HistogradeError(f"{folder} is not an encoder: it needs {CONFIG_FILE} and {WEIGHTS_FILE}.")


def _repacked(config: bytes, weights: Path) -> Path:
    """Return a cached folder with these weights as safetensors, so that a grader which bundles them holds no pickle."""
    folder = cache_folder("weights") / _fingerprint(config, [weights])
    if not is_cached(folder):
        from histograde.encoders.networks import copy_as_safetensors

        with cache_entry(folder) as temporary:
            (temporary / CONFIG_FILE).write_bytes(config)
            copy_as_safetensors(weights, temporary / WEIGHTS_FILE)
    return folder


def _stated_recipe(folder: Path) -> Recipe:
    """Read the recipe from `encoder.json`, or else from the input size and normalisation that the makers state."""
    try:
        if (folder / RECIPE_FILE).is_file():
            return Recipe.model_validate(_read_json(folder / RECIPE_FILE))
        config = _read_json(folder / CONFIG_FILE)
        if "architecture" in config:
            timm = config.get("pretrained_cfg", config)
            stated = {"mean": timm.get("mean"), "std": timm.get("std"), "input_px": timm.get("input_size", [None])[-1]}
        else:
            processor = _read_json(folder / _PREPROCESSOR_FILE) if (folder / _PREPROCESSOR_FILE).is_file() else {}
            size = processor.get("crop_size") or processor.get("size") or config.get("image_size")
            size = min(filter(None, size.values())) if isinstance(size, dict) else size
            stated = {"mean": processor.get("image_mean"), "std": processor.get("image_std"), "input_px": size}
        return Recipe.model_validate({key: value for key, value in stated.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
        raise HistogradeError(f"The encoder in {folder} has a bad {first['loc'][0]}: {first['msg']}.") from error


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise HistogradeError(f"{path} is not a JSON object ({error}). Copy it again.") from error
