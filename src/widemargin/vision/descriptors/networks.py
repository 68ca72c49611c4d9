"""A pretrained network: finding its files, loading them as data alone, and running it.

Only JSON and safetensors files are fetched, and transformers then sees only their folder. Given a
hub name, it could also fetch code, or ask the hub to convert pickled weights.
"""

import contextlib
import functools
import hashlib
import json
import re
import threading
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from widemargin.readers.images.folders import shown
from widemargin.runtime.errors import InputError
from widemargin.runtime.extras import import_extra

if TYPE_CHECKING:
    from transformers import BaseImageProcessor, PreTrainedModel

DIGEST = "sha256:"  # starts the revision of a local folder

_CONFIG, _PROCESSOR = "config.json", "preprocessor_config.json"
_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_SHARD = re.compile(r"[\w.-]+\.safetensors")
# Settings that name code or other weights to load.
_UNSAFE_KEY = re.compile(r"_.*|.*_implementation|auto_map|quantization_config|transformers_weights")
_torch_threads = threading.Lock()


class Network(NamedTuple):
    processor: "BaseImageProcessor"
    model: "PreTrainedModel"
    has_pooler: bool  # false if the checkpoint lacks its weights, which would then be random

    def embed(self, pixels: np.ndarray) -> np.ndarray:
        """One RGB image's pooled output; failing that its class token, or the mean of its map."""
        with _library("torch").inference_mode():
            inputs = self.processor(images=Image.fromarray(pixels), return_tensors="pt")
            output = self.model(pixel_values=inputs["pixel_values"])
            pooled = output.get("pooler_output")
            if pooled is None or not self.has_pooler:
                states = output.last_hidden_state[0]
                has_token = hasattr(getattr(self.model, "embeddings", None), "cls_token")
                if states.ndim == 3:
                    pooled = states.mean((1, 2))
                else:
                    pooled = states[0] if has_token else states.mean(0)
            return pooled.reshape(-1).numpy().copy()


def resolve(name: str, revision: str | None) -> tuple[str, str]:
    """A folder's full path and the digest of its files, or a hub name and its commit."""
    _library("torch")
    folder = Path(name).expanduser()
    if folder.is_dir():
        if revision is not None:
            raise InputError(f"revision is for models on the hub, but {shown(name)} is a folder.")
        with _blamed_on(name):
            return str(folder.resolve()), _digest(folder)
    with _blamed_on(name):
        return name, _download(name, _CONFIG, revision).parent.name


@functools.lru_cache(maxsize=2)
def load_network(source: str, revision: str) -> Network:
    """The network that `resolve` named. It is kept, so that cross-validation loads it once."""
    _library("torch")
    with _blamed_on(source):
        folder = Path(source) if revision.startswith(DIGEST) else _fetch(source, revision)
        if revision.startswith(DIGEST) and _digest(folder) != revision:
            raise InputError("its files have changed since training. Restore them, or train again")
        with _quiet_transformers() as transformers:
            return _load(transformers, folder)


@contextlib.contextmanager
def single_threaded_torch() -> Iterator[None]:
    """Images run side by side on our threads, so no result depends on their count or the batch."""
    torch = _library("torch")
    with _torch_threads:
        before = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(before)


def _library(name: str) -> ModuleType:
    return import_extra(name, "backbone", "A backbone")


@contextlib.contextmanager
def _blamed_on(name: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # the hub's client and transformers raise errors of many kinds
        if isinstance(error, InputError) and isinstance(error, ImportError):
            raise
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise InputError(f"Cannot use the backbone {shown(name)}: {shown(cause)}.") from error


def _download(name: str, file: str, revision: str | None) -> Path:
    if not _HUB_NAME.fullmatch(name):
        raise InputError("it is neither a folder nor a hub name such as facebook/dinov2-small")
    try:
        return Path(_library("huggingface_hub").hf_hub_download(name, file, revision=revision))
    except _library("huggingface_hub.errors").HfHubHTTPError as error:
        if error.response is None or error.response.status_code not in (401, 403, 404):
            raise
        raise FileNotFoundError(
            f"it is not a folder, and the hub has no {file} for it that you may read. Check the "
            "name and the revision, and that the model has safetensors weights"
        ) from error


def _fetch(name: str, commit: str) -> Path:
    folder = _download(name, _CONFIG, commit).parent
    _download(name, _PROCESSOR, commit)
    if not (folder / _INDEX).exists():
        with contextlib.suppress(FileNotFoundError):
            return _download(name, _WEIGHTS, commit).parent
    _download(name, _INDEX, commit)
    for file in _weight_files(folder):
        _download(name, file, commit)
    return folder


def _weight_files(folder: Path) -> list[str]:
    if (folder / _WEIGHTS).is_file():
        return [_WEIGHTS]
    if (folder / _INDEX).is_file():
        shards = sorted(set(json.loads((folder / _INDEX).read_bytes())["weight_map"].values()))
        if all(map(_SHARD.fullmatch, shards)):
            return shards
    raise InputError(
        "it has no safetensors weights, and other formats can run code. Save it again with "
        "save_pretrained"
    )


def _digest(folder: Path) -> str:
    if not folder.is_dir():
        raise InputError("the folder is gone. Put it back, or set `model` to where it is now")
    digest = hashlib.sha256()
    for name in (_CONFIG, _PROCESSOR, *_weight_files(folder)):
        if not (folder / name).is_file():
            raise InputError(f"it has no {name}. Save both the model and its image processor there")
        with (folder / name).open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return DIGEST + digest.hexdigest()


@contextlib.contextmanager
def _quiet_transformers() -> Iterator[ModuleType]:
    """Its report on unused heads is expected here, and missing weights are checked below."""
    transformers = _library("transformers")
    logging = transformers.utils.logging
    level, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(level)
        if had_bars:
            logging.enable_progress_bar()


def _load(transformers: ModuleType, folder: Path) -> Network:
    settings = json.loads((folder / _CONFIG).read_bytes(), object_hook=_without_unsafe_keys)
    if settings.get("model_type") not in transformers.CONFIG_MAPPING:
        raise InputError(
            f"transformers has no built-in model of type {settings.get('model_type')!r}, and "
            "remote code is never run. Choose another model, or upgrade transformers"
        )
    local = {"local_files_only": True, "trust_remote_code": False}
    model, report = transformers.AutoModel.from_pretrained(
        folder,
        config=transformers.CONFIG_MAPPING[settings["model_type"]].from_dict(settings),
        use_safetensors=True,
        output_loading_info=True,
        **local,
    )
    missing = sorted(key for key in report["missing_keys"] if "mask_token" not in key)
    if lacking := [key for key in missing if "pooler" not in key]:
        raise InputError(f"its weights lack {lacking[0]}")
    model = getattr(model, "vision_model", model)  # the image half of a model such as CLIP
    processor = transformers.AutoImageProcessor.from_pretrained(folder, **local)
    network = Network(processor, model.float().eval(), has_pooler=not missing)
    network.embed(np.zeros((64, 64, 3), np.uint8))  # a model that takes no images fails here
    return network


def _without_unsafe_keys(settings: dict[str, object]) -> dict[str, object]:
    return {key: value for key, value in settings.items() if not _UNSAFE_KEY.fullmatch(key)}
