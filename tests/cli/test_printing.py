import errno
import io
import os
import sys
from types import SimpleNamespace

import pytest

from widemargin.cli import printing


def test_on_windows_einval_means_a_closed_pipe_only_from_standard_output(monkeypatch):
    failures = [OSError(errno.EINVAL, "Invalid argument")]

    class ClosedOnce(io.FileIO):
        def write(self, data):
            if failures:
                raise failures.pop()
            return super().write(data)

    class Pipe(printing._WindowsPipe, ClosedOnce):
        pass

    reader, writer = os.pipe()
    with os.fdopen(reader), os.fdopen(writer, "w") as stream:
        windows = SimpleNamespace(platform="win32", stdout=stream, __stdout__=stream)
        monkeypatch.setattr(printing, "sys", windows)
        monkeypatch.setattr(printing, "_WindowsPipe", Pipe)
        with printing.checked_standard_output():
            with printing.until_pipe_closes():
                print("a row", file=sys.stdout, flush=True)
            assert not failures
            with pytest.raises(OSError, match="elsewhere"), printing.until_pipe_closes():
                raise OSError(errno.EINVAL, "elsewhere")
