import numpy as np

from widemargin.runtime import disk


def test_a_long_chunk_is_read_in_pieces(monkeypatch):
    monkeypatch.setattr(disk, "_LONGEST_READ", 100)
    rows, stored = np.arange(300.0).reshape(-1, 3), disk.DiskArray()
    stored.append(rows)
    np.testing.assert_array_equal(stored[:], rows)
