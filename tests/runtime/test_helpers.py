"""The helper processes, in a copy of the runtime whose jobs only leave a file."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import widemargin
from widemargin.runtime.compiling import helpers, places
from widemargin.train import compiling
from widemargin.warmup import jobs

JOBS = """
import os, pathlib, time
def run(name):
    assert name != "broken"
    pathlib.Path("draft").write_text(str(os.getpid()))
    pathlib.Path("draft").rename(name)
    time.sleep(600 * (name == "endless"))
"""
START = """
import pathlib, time
from widemargin.runtime.compiling import helpers
print("started", flush=True)
helpers.start({}, 2)
"""


@pytest.fixture
def script(tmp_path):
    """Starts one with no `__main__` guard, which `multiprocessing` would run again."""
    home, source = tmp_path / "widemargin", Path(widemargin.__file__).parent
    for part in ("runtime", "warmup"):
        shutil.copytree(source / part, home / part, ignore=shutil.ignore_patterns("__pycache__"))
    (home / "__init__.py").touch()
    (home / "warmup" / "jobs.py").write_text(JOBS)

    def start(names, rest):
        (tmp_path / "script.py").write_text(START.format(names) + rest)
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command, pipe = [sys.executable, "script.py"], subprocess.PIPE
        return subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=pipe, text=True)

    return start


def until(is_so):
    deadline = time.monotonic() + 60
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_the_caller_is_left_the_jobs_that_it_takes_back_and_those_that_fail(script, tmp_path):
    rest = """
print(helpers.take_back("taken"))
while helpers._helpers.count: time.sleep(0.01)
print(*map(helpers.take_back, ["first", "broken", "last"]))
"""
    with script(["first", "taken", "broken", "last"], rest) as process:
        assert process.communicate()[0].split() == ["started", "True", "False", "True", "True"]
    assert [(tmp_path / name).exists() for name in ("first", "taken")] == [True, False]


def test_a_helper_ends_with_a_parent_that_is_killed(script, tmp_path):
    with script(["endless"], "time.sleep(600)") as process:
        until((tmp_path / "endless").exists)
        helper = psutil.Process(int((tmp_path / "endless").read_text()))
        process.kill()

    def has_ended():
        try:
            return helper.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    until(has_ended)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_only_a_terminal_is_told_and_only_once(monkeypatch, capsys, is_terminal):
    monkeypatch.setattr(helpers._helpers, "has_told", False)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    helpers.say_compiling()
    helpers.say_compiling()
    assert capsys.readouterr().err.count("only once") == is_terminal


@pytest.mark.parametrize(("job", "telltale"), compiling._TELLTALES.items())
def test_a_job_of_train_leaves_its_telltale(job, telltale):
    """Or every run would start helpers again."""
    jobs.run(job)
    assert places.has_code(places.PACKAGE / telltale)
    assert not places.has_code(places.PACKAGE / "runtime" / "errors.py")
