"""On tiny networks with random weights, and only where the `backbone` extra is installed."""

import importlib.util
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import widemargin as wm
from widemargin.vision import Backbone
from widemargin.vision.descriptors import networks

pytestmark = pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ["torch", "transformers"])), reason="needs the extra"
)
RANDOM = np.random.default_rng(0)
IMAGES = [RANDOM.integers(0, 256, shape, np.uint8) for shape in [(16, 16, 3), (30, 9), (3, 900, 3)]]
COMMIT = "0123456789" * 4


def saved(kind, folder, **options):
    import torch
    import transformers as t

    torch.manual_seed(0)
    if kind == "vit":
        sizes = {"hidden_size": 8, "intermediate_size": 8, "image_size": 16, "patch_size": 8}
        config = t.ViTConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
    else:
        config = t.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    model = t.AutoModelForImageClassification.from_config(config).eval()
    model.save_pretrained(folder, **options)
    processor = {"image_processor_type": "ViTImageProcessor", "size": {"height": 16, "width": 16}}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return model


@pytest.mark.parametrize("kind", ["vit", "resnet"])
def test_the_embedding_is_what_the_classifier_head_sees(tmp_path, kind):
    import torch

    model = saved(kind, tmp_path)
    model.classifier = torch.nn.Flatten()
    batch = torch.tensor(IMAGES[0] / 127.5 - 1).permute(2, 0, 1)[None].float()
    threads = torch.get_num_threads()
    backbone = Backbone(tmp_path, normalize=False, n_jobs=3)
    rows = backbone.fit_transform(IMAGES)
    np.testing.assert_allclose(rows[0], model(batch).logits[0].detach(), atol=1e-5)
    alone = backbone.set_params(n_jobs=1).transform([Image.fromarray(IMAGES[1])])
    np.testing.assert_array_equal(alone[0], rows[1])
    assert torch.get_num_threads() == threads


def test_a_model_file_loads_without_the_network_and_notices_other_weights(tmp_path):
    saved("vit", tmp_path / "net")
    backbone = Backbone(tmp_path / "net").fit(IMAGES)
    rows = backbone.transform(IMAGES)
    np.testing.assert_allclose(np.linalg.norm(rows, axis=1), 1, rtol=1e-6)
    wm.save(backbone, tmp_path / "m.wm")
    moved = shutil.move(tmp_path / "net", tmp_path / "moved")
    code = "import sys, widemargin as wm; wm.load(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, tmp_path / "m.wm"], text=True)
    assert not {"torch", "transformers", "huggingface_hub"} & set(modules.split())
    loaded = wm.load(tmp_path / "m.wm").set_params(model=moved)
    np.testing.assert_array_equal(loaded.transform(IMAGES), rows)
    networks.load_network.cache_clear()
    saved("resnet", moved)
    with pytest.raises(wm.InputError, match="changed since training"):
        loaded.transform(IMAGES)


def test_a_hub_model_is_pinned_to_its_commit(tmp_path, monkeypatch):
    saved("vit", tmp_path / "hub", max_shard_size=4000)
    (tmp_path / COMMIT).mkdir()
    asked = []

    def download(name, file, revision):
        asked.append(revision)
        return shutil.copy(tmp_path / "hub" / file, tmp_path / COMMIT)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    backbone = Backbone("owner/tiny", revision="v2").fit(IMAGES)
    assert (backbone.source_, backbone.revision_) == ("owner/tiny", COMMIT)
    assert asked[0] == "v2"
    assert set(asked[1:]) == {COMMIT}
    expected = Backbone(tmp_path / "hub").fit_transform(IMAGES)
    np.testing.assert_array_equal(backbone.transform(IMAGES), expected)


def test_pickled_weights_and_a_models_own_code_are_refused(tmp_path):
    saved("vit", tmp_path)
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(wm.InputError, match="remote code"):
        Backbone(tmp_path).fit(IMAGES)
    (tmp_path / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(wm.InputError, match="no safetensors"):
        Backbone(tmp_path).fit(IMAGES)
    with pytest.raises(wm.InputError, match="neither a folder"):
        Backbone(tmp_path / "gone").fit(IMAGES)
