import graphlib
import subprocess
import sys
from collections import Counter
from pathlib import Path

import grimp

import widemargin


def test_importing_loads_nothing_heavy():
    code = "import sys, widemargin; print({'numba', 'numpy', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_every_public_name_exists_and_is_documented():
    for name in widemargin.__all__:
        assert getattr(widemargin, name).__doc__


def test_no_modules_import_each_other():
    """Also by way of others, within a function, or only for their types."""
    graph = grimp.build_graph("widemargin", cache_dir=None)
    graph.remove_module("widemargin")  # it only lists the public names
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    graphlib.TopologicalSorter(imports).prepare()  # which names a circle


def test_no_folder_has_over_twenty_files():
    folders = Counter(path.parent for path in Path(widemargin.__path__[0]).rglob("*.py"))
    assert not {folder.name: count for folder, count in folders.items() if count > 20}
