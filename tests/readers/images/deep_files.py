"""Files of 16 and 32 bits that Pillow reads but cannot write."""

import struct
import zlib

import numpy as np


def png16(path, pixels):
    def chunk(kind, data):
        body = kind + data
        return struct.pack(">I", len(data)) + body + struct.pack(">I", zlib.crc32(body))

    height, width, channels = np.atleast_3d(pixels).shape
    header = struct.pack(">IIBBBBB", width, height, 16, (0, 4, 2, 6)[channels - 1], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)
    return path


def tiff(path, pixels, order="<", *, deflate=False, extra=2, orientation=1):
    """Of unsigned values. A fourth channel is padding (0), or alpha, premultiplied (1) or not."""
    height, width, channels = np.atleast_3d(pixels).shape
    data = pixels.astype(pixels.dtype.newbyteorder(order)).tobytes()
    data = zlib.compress(data) if deflate else data
    tags = {256: width, 257: height, 258: 8 * pixels.itemsize, 259: 8 if deflate else 1}
    tags |= {262: 2 if channels > 1 else 1, 273: 8, 274: orientation, 277: channels, 278: height}
    tags |= {279: len(data)} | ({338: extra} if channels == 4 else {})
    entries = [struct.pack(order + "HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items()]
    start = (b"II" if order == "<" else b"MM") + struct.pack(order + "HI", 42, 8 + len(data))
    path.write_bytes(
        start + data + struct.pack(order + "H", len(tags)) + b"".join(entries) + bytes(4)
    )
    return path
