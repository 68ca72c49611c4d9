"""Runs a target's cases in a child process, under caps, and groups its failures by kind.

A target is a module with `originals()`, `make_case(rng)` and `check(path)`. A case is a file's name
and bytes, and depends only on the seed and its number. `check` says whether the file was accepted,
and raises if it was mishandled. A child that crashes or hangs is replaced by a new one.
"""

import collections
import faulthandler
import mmap
import os
import random
import re
import resource
import signal
import tempfile
import traceback
import warnings
from pathlib import Path

import numpy as np
from numba.core import event

CASE_SECONDS = 2.0
SPARE_BYTES = 1 << 30

_FRAME = re.compile(r'File ".*?/(?:src/widemargin|tests)/(.*?)", line (\d+),? in (\S+)')


def numbered_case(target, seed, number):
    return target.make_case(random.Random(f"{seed} {number}"))


def run_case(target, case, folder):
    name, content = case
    path = Path(folder, name)
    path.write_bytes(content)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return target.check(path)


def fuzz(target, seconds, seed, out):
    """Fuzz for so much CPU time, after a first pass over the unchanged files. 1 if any failed."""
    out.mkdir(parents=True, exist_ok=True)
    log = out / "failures.log"
    log.write_text("")
    counts = np.frombuffer(mmap.mmap(-1, 16), np.int64)  # cases begun and accepted, in any child
    with tempfile.TemporaryDirectory() as folder:
        for case in target.originals():
            assert run_case(target, case, folder), f"the unchanged {case[0]} is refused"
        trace = Path(folder, "trace")
        status = None
        while status != 0:
            left = seconds - _children_seconds()
            if not (child := os.fork()):
                _serve(trace, target, seed, left, counts, folder, log)
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C ends the child, and so the run
            status = os.waitpid(child, 0)[1]
            if os.WIFEXITED(status) and status:
                raise SystemExit("The fuzzer itself failed.")
            if os.WIFSIGNALED(status):
                cause = signal.Signals(os.WTERMSIG(status)).name.replace("SIGPROF", "hang")
                stack = "\n".join(reversed(trace.read_text().splitlines()))
                _record(log, cause, stack, numbered_case(target, seed, counts[0] - 1))
    kinds = collections.Counter(log.read_text().splitlines())
    print(
        f"{out.name}: {counts[0]:,} cases in {_children_seconds() / 60:.1f} CPU minutes, "
        f"{counts[1]:,} accepted, {kinds.total():,} failures of {len(kinds)} kinds"
    )
    for kind, count in kinds.most_common():
        print(f"{count:7,}  {out / kind}")
    return int(bool(kinds))


def _serve(trace, *arguments):
    """The whole life of a child."""
    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        _confine(trace)
        _run_cases(*arguments)
    except KeyboardInterrupt:
        pass
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _run_cases(target, seed, seconds, counts, folder, log):
    while sum(os.times()[:2]) < seconds:
        counts[0] += 1
        case = numbered_case(target, seed, counts[0] - 1)
        signal.setitimer(signal.ITIMER_PROF, CASE_SECONDS)
        try:
            counts[1] += run_case(target, case, folder)
        except Exception as error:
            _record(log, type(error).__name__, traceback.format_exc(chain=False), case)
        signal.setitimer(signal.ITIMER_PROF, 0)


def _record(log, cause, stack, case):
    """A kind is a cause and the project's innermost line. Its first input is kept."""
    file, line, function = (_FRAME.findall(stack) or [("", "", "")])[-1]
    kind = re.sub(r"\W+", "-", f"{cause} {file.removesuffix('.py')} {function} {line}")
    with log.open("a") as lines:
        print(kind, file=lines)
    if not (folder := log.with_name(kind)).exists():
        folder.mkdir()
        (folder / case[0]).write_bytes(case[1])
        (folder / "stack.txt").write_text(stack, errors="replace")


def _confine(trace):
    """The timer's signal ends the process, which also works inside a compiled loop."""
    size = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
    resource.setrlimit(resource.RLIMIT_AS, (size + SPARE_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    descriptor = os.open(trace, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    faulthandler.enable(descriptor, all_threads=False)
    faulthandler.register(signal.SIGPROF, descriptor, all_threads=False, chain=True)
    event.register("numba:compiler_lock", _CompilingIsNoHang())


class _CompilingIsNoHang(event.Listener):
    def __init__(self):
        self.paused = []

    def on_start(self, _):
        self.paused.append(signal.setitimer(signal.ITIMER_PROF, 0)[0])

    def on_end(self, _):
        signal.setitimer(signal.ITIMER_PROF, self.paused.pop())


def _children_seconds():
    return sum(os.times()[2:4])
