"""The help of `wm.vision`, `wm.plot` and the functions for files."""

import doctest
import inspect

import pytest
from matplotlib import pyplot

import widemargin as wm

PUBLIC = [getattr(home, name) for home in (wm.vision, wm.plot) for name in home.__all__]
PUBLIC += [wm.save, wm.load, wm.export, wm.read_chunks, wm.read_svmlight, wm.write_svmlight]


@pytest.mark.parametrize("thing", PUBLIC)
def test_the_help_names_each_parameter(thing):
    section = inspect.getdoc(thing).partition("Parameters\n----------\n")[2].partition("\n\n")[0]
    heads = [line.partition(" : ")[0] for line in section.splitlines() if line[0] != " "]
    assert ", ".join(heads) == ", ".join(inspect.signature(thing).parameters)


# A backbone's example needs the network.
@pytest.mark.parametrize("thing", [each for each in PUBLIC if each is not wm.vision.Backbone])
def test_the_example_runs(thing, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    example = doctest.DocTestParser().get_doctest(thing.__doc__, {}, thing.__name__, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    pyplot.close("all")
    assert attempted > 1
    assert failed == 0
