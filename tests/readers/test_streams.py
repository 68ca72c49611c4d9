import io
import sys

from widemargin.readers.streams import open_source


class WindowsPipe(io.BytesIO):
    """It says that it can seek, and then stays where it is."""

    def seek(self, *_):
        return 0


def test_a_pipe_that_claims_to_seek_is_copied(monkeypatch):
    content = bytes(range(256)) * 1000
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(WindowsPipe(content))))
    with open_source("-") as source:
        (file := source.seekable()).seek(0)
        assert file.read() == content
