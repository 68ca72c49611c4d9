"""The svmlight reader must accept what a naive twin accepts, and give the same bits."""

import bz2
import gzip
import lzma
import re
import zlib
from unittest import mock

import numpy as np

import widemargin as wm
from tests.fuzz import text
from widemargin.readers.svmlight import reader as svmlight

_UNPACKERS = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ\0": lzma}


def originals():
    yield "data.txt", b"+1 qid:1 1:0.5 3:-2 # note\n-1 2:1e-3\n"


def make_case(rng):
    lines = []
    for _ in range(rng.choice([1, 2, 3, 8])):
        indices = sorted(rng.sample(range(rng.choice([6, 50, 2**31 - 1])), rng.randint(0, 5)))
        words = [text.plain_number(rng), *[b"qid:7"] * (rng.random() < 0.1)]
        words += [b"%d:%b" % (index, text.plain_number(rng)) for index in indices]
        lines.append(b" ".join(words) + rng.choice([b"\n"] * 5 + [b" \r\n", b" # 1:2\n"]))
    return "data.txt", text.packed(rng, text.mutated(rng, b"".join(lines)))


def check(path):
    """The block size and the number type vary with the content."""
    content = path.read_bytes()
    choice = zlib.crc32(content)
    dtype = np.float32 if choice % 7 == 0 else np.float64
    try:
        expected = _twin(content, dtype)
    except (ValueError, OSError, EOFError, lzma.LZMAError, zlib.error):
        expected = None
    try:
        with mock.patch.object(svmlight, "_BLOCK_BYTES", (5, 64, 4096)[choice % 3]):
            X, y = wm.read_svmlight(path, dtype=dtype)
    except wm.InputError:
        assert expected is None, "refused, though the twin reads it"
        return False
    assert expected is not None, "read, though the twin refuses it"
    _compare(X, y, *expected)
    return True


def _compare(X, y, labels, rows):
    X.check_format(full_check=True)
    indices = [index for row in rows for index in sorted(row)]
    values = [row[index] for row in rows for index in sorted(row)]
    base = int(0 not in indices)
    assert y.tobytes() == np.array(labels).tobytes()
    assert X.shape == (len(rows), max(indices, default=0) + 1 - base)
    assert np.diff(X.indptr).tolist() == [len(row) for row in rows]
    assert X.indices.tolist() == [index - base for index in indices]
    assert X.data.tobytes() == np.array(values, X.dtype).tobytes()


def _twin(content, dtype):
    """The labels, and each row as a dict. It raises on a file that must be refused."""
    for magic, module in _UNPACKERS.items():
        if content.startswith(magic):
            content = module.decompress(content)
            break
    if content.startswith((b"\xff\xfe", b"\xfe\xff")):
        content = content.decode("utf-16").encode()
    labels, rows = [], []
    for words in filter(None, map(_words, content.splitlines())):
        labels.append(_number(words.pop(0), np.float64))
        if words and words[0].startswith("qid:"):
            _number(words.pop(0)[4:], None)
        rows.append({})
        for word in words:
            index, value = word.split(":")
            if (
                not re.fullmatch("[0-9]+", index)
                or int(index) > 2**31 - 2
                or int(index) in rows[-1]
            ):
                raise ValueError(word)
            rows[-1][int(index)] = _number(value, dtype)
    if not rows:
        raise ValueError("no rows")
    return labels, rows


def _words(line):
    line = line.split(b"#")[0]
    try:
        line = line.decode()
    except UnicodeDecodeError:
        line = line.decode("latin-1")
    return re.sub("[\ufeff\u200b\x1a]", " ", line).replace("\u2212", "-").split()


def _number(word, dtype):
    if set(word) - set("0123456789+-.eE") or abs(float(word)) > _largest(dtype):
        raise ValueError(word)
    return float(word)


def _largest(dtype):
    return float(np.finfo(dtype).max) if dtype else np.inf
