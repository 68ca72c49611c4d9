"""Changes to text by lines, words and bytes, and the ways in which a file may be packed."""

import bz2
import gzip
import lzma
import re
import struct

_NUMBERS = """0 -0 1 -1 2 3 7 1000 1001 5000 5001 65536 1e9 2147483645 2147483646 2147483647
    2147483648 -2147483649 4294967297 9007199254740993 18446744073709551617 0.5 .5 5. +.5e+1 1e22
    1e23 1e-320 5e-324 2e-324 2.2250738585072011e-308 3.4028235e38 3.4028236e38 1e154 1e308 -1e308
    1.7976931348623158e308 1.7976931348623159e308 1e999 1e-999 0e99999999999999999999
    1e18446744073709551616 1e 1e+ . - +-1 1.2.3 1,5 1_0 0x10 nan inf -Infinity 1d3"""
_MARKS = (
    *(bytes([byte]) for byte in b" \t\n\r:#.-+e0\0\v\f\x1a\x1c\x85\xa0\xff"),
    *(mark.encode() for mark in "\ufeff\u200b\u2212\xa0\u2028\u0663\xb2"),
    *(b"\r\n", b"qid:", b" qid:3 ", b"q", b"qid", b"::", b" 0:1 ", b"0" * 120, b"9" * 400),
)
_NUMBER = re.compile(rb"[-+]?[\d.]+(?:e[-+]?\d+)?")


def plain_number(rng):
    """Any finite double, or digits that no double has, in one of the usual spellings."""
    if rng.random() < 0.3:
        digits = str(rng.getrandbits(rng.randint(1, 90)))
        cut = rng.randint(0, len(digits))
        exponent = rng.choice(["", f"e{rng.randint(-330, 280)}", f"E+{rng.randint(0, 30):03}"])
        return f"{rng.choice(['', '-', '+'])}{digits[:cut]}.{digits[cut:]}{exponent}".encode()
    anywhere = struct.unpack("d", struct.pack("Q", rng.randrange(0x7FF << 52)))[0]
    value = rng.choice([anywhere, rng.gauss(0, 1), rng.gauss(0, 1e4), rng.randint(-3, 9)])
    return rng.choice([b"%r", b"%g", b"%.17g", b"%.25e"]) % value


def mutated(rng, text):
    for _ in range(rng.choice([1, 1, 1, 2, 3, 6])):
        text = rng.choice([_number_changed] * 3 + [_lines_changed, bytes_changed])(rng, text)
    return text


def bytes_changed(rng, text):
    at = rng.randint(0, len(text))
    other = rng.randint(0, len(text))
    new = rng.choice([b"", rng.randbytes(1), text[other : other + 9], *rng.sample(_MARKS, 4)])
    return text[:at] + new + text[at + rng.choice([0, 0, 0, 1, 1, 1, 4, len(text)]) :]


def packed(rng, text):
    """Rarely: compressed or in UTF-16, and then perhaps damaged."""
    packers = [
        lambda text: gzip.compress(text, mtime=0),
        lambda text: bz2.compress(text, 1),
        lambda text: lzma.compress(text, preset=0),
        lambda text: text.decode(errors="replace").encode("utf-16"),
    ]
    if rng.random() < 0.95:
        return text
    text = rng.choice(packers)(text)
    return bytes_changed(rng, text) if rng.random() < 0.5 else text


def _number_changed(rng, text):
    """Half the time near the top, where a model has its header."""
    found = list(_NUMBER.finditer(text, 0, rng.choice([150, len(text)])))
    if not found:
        return text
    old = rng.choice(found)
    near = b"%d" % (int(old[0][:30]) + rng.choice([-1, 1])) if old[0].isdigit() else b"0"
    new = rng.choice([near, plain_number(rng), *rng.sample(_NUMBERS.encode().split(), 3)])
    return text[: old.start()] + new + text[old.end() :]


def _lines_changed(rng, text):
    lines = text.split(b"\n")
    at, other = rng.randrange(len(lines)), rng.choice(lines)
    words = lines[at].split(b" ")
    fewer = b" ".join(words[: rng.randrange(len(words))])
    shuffled = b" ".join(rng.sample(words, len(words)))
    choices = [], [other], [lines[at], other], [lines[at] + b" " + other], [fewer], [shuffled]
    lines[at : at + 1] = rng.choice(choices)
    return rng.choice([b"\n"] * 6 + [b"\r\n", b"\r"]).join(lines)
