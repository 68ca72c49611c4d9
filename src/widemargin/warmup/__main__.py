"""A helper of `runtime/compiling/helpers.py`. It runs each job that its input names."""

import os
import sys
import threading

import psutil


def _end_with(parent: psutil.Process) -> None:
    """Not by reading the pipe, which on Windows would block the loading of libraries."""
    parent.wait()
    os._exit(0)


def _serve() -> None:
    parent = psutil.Process(int(sys.argv[1]))
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    from widemargin.warmup.jobs import run

    print(flush=True)
    for line in sys.stdin:
        run(line.strip())
        print(flush=True)


if __name__ == "__main__":
    _serve()
