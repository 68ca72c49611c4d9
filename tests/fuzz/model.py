"""Model files: every fixture's manifest and arrays are changed, and sealed again like a real file.

A manifest is held as its JSON, with each array in the place of its number.
"""

import collections
import copy
import functools
import hashlib
import io
import json
import zipfile
from pathlib import Path

import numpy as np

import widemargin as wm
from tests.fuzz import text
from tests.fuzz.uses import attempt, describe_and_save

FIXTURES = Path(__file__).parents[1] / "fixtures"

_METHODS = ("predict", "decision_function", "predict_proba", "transform")
_NUMBERS = (
    0,
    1,
    -1,
    2,
    3,
    255,
    1000,
    10**5,
    10**9,
    2**31,
    2**63,
    10**400,
    0.5,
    -0.5,
    1e-300,
    1e300,
)
_OTHERS = (
    *(None, True, False, "", "auto", "\ud800", [], [[]], [None], {"tuple": []}, {"dict": []}),
    *({"float": "nan"}, {"float": "inf"}, np.zeros(0), np.arange(3), np.eye(2)),
)
_TYPES = ("?", "i1", "u1", "i4", "i8", "u8", "f2", "f4", "f8", ">f8", "g", "U3", "S3")


@functools.cache
def originals():
    return [(f"{p.parent.name}-{p.name}", p.read_bytes()) for p in sorted(FIXTURES.glob("*/*.wm"))]


def make_case(rng):
    name, content = rng.choice(originals())
    if rng.random() < 0.04:
        return name, _sealed(text.bytes_changed(rng, content[:-64]))
    manifest = copy.deepcopy(unpacked(content))
    for _ in range(rng.choice([1, 1, 1, 1, 2, 3])):
        if "model" not in manifest:
            break
        rng.choice([_change_value] * 6 + [_change_array] * 4 + [_change_length])(rng, manifest)
    return name, packed(manifest)


def check(path):
    try:
        model = wm.load(path)
    except wm.ModelFileError:
        return False
    for method, X in _queries(path.name):
        if hasattr(model, method):
            attempt(getattr(model, method), X)
    describe_and_save(model, path)
    return True


@functools.cache
def _queries(name):
    """A backbone gets none, since it would download its network."""
    folder, _, stem = name.removesuffix(".wm").partition("-")
    if folder == "masks":
        return [(method, np.zeros((9, 9, 3), np.uint8)) for method in _METHODS]
    saved = np.load(FIXTURES / folder / f"{stem if folder == 'models' else 'v1'}.npz")
    if folder == "hog":
        return [(method, [saved["scene"][:32, :40]]) for method in _METHODS]
    return [] if "backbone" in name else [(method, saved["X"]) for method in _METHODS]


@functools.cache
def unpacked(content):
    archive = zipfile.ZipFile(io.BytesIO(content))

    def with_array(node):
        return np.load(archive.open(f"arrays/{node['array']}.npy")) if "array" in node else node

    return json.loads(archive.read("manifest.json"), object_hook=with_array)


def packed(manifest):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:

        def store(array):
            number = len(archive.filelist)
            with archive.open(zipfile.ZipInfo(f"arrays/{number}.npy"), "w") as member:
                np.save(member, array)
            return {"array": number}

        archive.writestr(zipfile.ZipInfo("manifest.json"), json.dumps(manifest, default=store))
        archive.comment = b"sha256:" + bytes(64)
    return _sealed(buffer.getvalue()[:-64])


def _sealed(body):
    return body + hashlib.sha256(body).hexdigest().encode()


def places(node, name=""):
    """(container, key, name) of every value. The name is a parameter's, or a key of a state."""
    if isinstance(node, dict) and name == "parameters":
        children = [(key, key) for key in node]
    elif isinstance(node, dict):
        children = [(key, name if key in ("tuple", "scalar", "objects") else key) for key in node]
    elif isinstance(node, list) and name == "dict":
        children = []
        for pair in node:
            if isinstance(pair, list) and len(pair) == 2:
                yield pair, 1, str(pair[0])
                yield from places(pair[1], str(pair[0]))
    else:
        children = [(at, name) for at in range(len(node))[:6]] if isinstance(node, list) else []
    for key, own in children:
        yield node, key, own
        yield from places(node[key], own)


@functools.cache
def _donors():
    """The values that each name has in any fixture."""
    donors = collections.defaultdict(list)
    for file, content in originals():
        for parent, key, name in places(unpacked(content)) if "backbone" not in file else ():
            donors[name].append(parent[key])
    return donors


def _change_value(rng, manifest):
    parent, key, name = rng.choice(list(places(manifest["model"])) or [(manifest, "model", "")])
    old, donors = parent[key], _donors()
    if rng.random() < 0.05:
        del parent[key]
        return
    options = [rng.choice(_OTHERS), rng.choice(_NUMBERS), rng.choice(donors.get(name) or [0])]
    if type(old) in (int, float):
        options += [old + 1, old - 1, -old, old * 2, *rng.sample(_NUMBERS, 2)]
        options.append({"scalar": rng.choice([["uint8", 255], ["int8", 127], ["float16", old]])})
    elif isinstance(old, list) and old:
        options += [old[1:], old[:-1], old[::-1], [*old, rng.choice(old)]]
    else:
        options += [rng.choice(donors.get(name) or [0]), rng.choice(donors[rng.choice([*donors])])]
    parent[key] = copy.deepcopy(rng.choice(options))


def _change_array(rng, manifest):
    found = [(p, key) for p, key, _ in places(manifest) if isinstance(p[key], np.ndarray)]
    if not found:
        return
    parent, key = rng.choice(found)
    array = np.array(parent[key], ndmin=1)
    if rng.random() < 0.6 and array.size and array.dtype.kind in "biuf":
        where = rng.choice([rng.randrange(array.size)] * 3 + [slice(None)])
        array.flat[where] = _edge_value(rng, array)
    elif rng.random() < 0.4 and array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            array = array.astype(rng.choice(_TYPES))
    else:
        forms = [array[:0], array[1:], array[..., 1:], array[::-1], array[None], array.ravel()]
        array = rng.choice([*forms, array.T, np.asfortranarray(array), array.repeat(2, -1)])
    parent[key] = array


def _edge_value(rng, array):
    with np.errstate(all="ignore"):
        if array.dtype.kind == "f":
            huge = np.finfo(array.dtype).max
            return rng.choice([0, -1, 0.5, 1e4, 1e-30, 1 / huge, huge, -huge, np.nan, np.inf])
        top, some = int(array.max()), int(array.flat[rng.randrange(array.size)])
        value = rng.choice([0, -1, -2, some, top + 1, array.size, 10**6, 2**31 - 1, 2**63 - 1])
        return np.array(value % 2**64, np.uint64).astype(array.dtype)


def _change_length(rng, manifest):
    """One length changes in every array, and perhaps in every count, so that they still agree."""
    found = list(places(manifest["model"]))
    lengths = [n for parent, key, _ in found for n in getattr(parent[key], "shape", ())]
    old = rng.choice(lengths or [1])
    new, counts_too = rng.choice([0, 0, 1, 2, max(old - 1, 0), old + 1, 70]), rng.random() < 0.7
    for parent, key, _ in found:
        value = parent[key]
        if isinstance(value, np.ndarray) and value.size < 10_000:
            parent[key] = np.resize(value, [new if n == old else n for n in value.shape])
        elif counts_too and type(value) is int and value == old:
            parent[key] = new
