"""Embeddings from a pretrained network."""

import os
import re
from dataclasses import KW_ONLY
from pathlib import Path
from typing import Annotated

import numpy as np

from widemargin.protocol.estimator import declared
from widemargin.protocol.state import SavedState, saved
from widemargin.readers.images.decoding import ImageSource, read_image
from widemargin.runtime.errors import InputError
from widemargin.runtime.files import FilePath
from widemargin.vision.base import Images, ImageTransformer
from widemargin.vision.descriptors import networks

_LONGEST = 2048  # networks see a few hundred pixels a side
_MOST_STRETCHED = 16  # processors enlarge the short side, which would make a strip enormous
_REVISION = re.compile(rf"[0-9a-f]{{40}}|{networks.DIGEST}[0-9a-f]{{64}}")


@declared
class Backbone(ImageTransformer):
    """Each image's embedding by a pretrained vision transformer or convolutional network.

    It needs the `backbone` extra. Only safetensors weights are read, and a model's own code is
    never run. A model file records the network's name and revision, not its weights: they are
    fetched, unless they are cached, when images are first transformed.

    Examples
    --------
    >>> import widemargin as wm
    >>> X, y = wm.vision.load_image_folder("photos")  # doctest: +SKIP
    >>> embeddings = wm.vision.Backbone().fit_transform(X)  # doctest: +SKIP
    >>> model = wm.LogisticRegression().fit(embeddings, y)  # doctest: +SKIP
    """

    model: Annotated[
        FilePath,
        "A name on the Hugging Face hub, or a folder written by `save_pretrained` for both the "
        "network and its image processor.",
    ] = "facebook/dinov2-small"
    _: KW_ONLY
    revision: Annotated[str | None, "A branch, tag or commit. None is the latest at `fit`."] = None
    normalize: Annotated[bool, "Scale each embedding to unit length."] = True

    source_: str = saved("source", "The hub name, or the folder's full path.")
    revision_: str = saved("revision", "The commit or the folder's digest. No other is ever used.")
    n_features_out_: int = saved("width", "The length of an embedding.")

    def _check_parameters(self) -> None:
        if not (isinstance(self.model, str | os.PathLike) and os.fspath(self.model)):
            raise InputError(f"model must be a hub name or a folder; got {self.model!r}.")
        if not isinstance(self.revision, str | None):
            raise InputError(f"revision must be text or None; got {self.revision!r}.")
        super()._check_parameters()

    def _fit(self, images: Images) -> None:
        self.source_, self.revision_ = networks.resolve(os.fspath(self.model), self.revision)
        self.n_features_out_ = len(self._network().embed(np.zeros((64, 64, 3), np.uint8)))

    def _network(self) -> networks.Network:
        source = self.source_
        if self.revision_.startswith(networks.DIGEST) and not Path(source).is_dir():
            moved = Path(self.model).expanduser()
            source = str(moved.resolve()) if moved.is_dir() else source
        return networks.load_network(source, self.revision_)

    def _width(self) -> int:
        return self.n_features_out_

    def _fill(self, images: Images, out: np.ndarray) -> None:
        with networks.single_threaded_torch():
            self._network()  # once, before the threads ask for it
            super()._fill(images, out)

    def _describe(self, image: ImageSource) -> np.ndarray:
        pixels = read_image(image, color=True, longest=_LONGEST, brightness=self.brightness_)
        height, width = np.minimum(pixels.shape[:2], _MOST_STRETCHED * min(pixels.shape[:2]))
        row = self._network().embed(read_image(pixels, size=(int(height), int(width))))
        if len(row) != self.n_features_out_:
            raise InputError(f"The backbone gave {len(row)} values, not {self.n_features_out_}.")
        return row / (np.linalg.norm(row) or 1) if self.normalize else row

    def _restore(self, state: SavedState) -> None:
        state.require(_REVISION.fullmatch(self.revision_), "a backbone's revision is not valid")
        state.require(0 < self.n_features_out_ <= 1 << 24, "a backbone's width is not valid")
