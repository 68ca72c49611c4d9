"""Sphinx's settings for `make docs`, which builds a copy of the repository's Markdown files.

The pages stay plain Markdown, so that they also read well in a clone. What only a site needs is
added here: a sidebar from the contents page, and a page for each public name.
"""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path

from sphinx.application import Sphinx

import widemargin as wm

project = "widemargin"
release = wm.__version__
root_doc = "README"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
highlight_language = "python"
toc_object_entries_show_parents = "hide"

default_role = "literal"
autodoc_typehints = "none"  # the docstrings give the types in words
napoleon_custom_sections = [("Attributes", "params_style")]
suppress_warnings = ["ref.ref", "ref.term"]  # inherited docstrings cite scikit-learn's own site

html_theme = "furo"
html_title = f"widemargin {release}"
html_static_path = ["static"]
html_css_files = ["style.css"]
html_copy_source = False
html_show_copyright = False


def public_names(module: object = wm) -> Iterator[tuple[str, object]]:
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from public_names(value)
        else:
            yield f"{module.__name__}.{name}", value


def is_method(cls: type, name: str) -> bool:
    """One that a user calls, which scikit-learn's routing of metadata is not."""
    is_routing = re.fullmatch(r"set_\w+_request|get_metadata_routing", name)
    value = inspect.getattr_static(cls, name)
    return name[0] != "_" and name[-1] != "_" and not is_routing and is_function(value)


def is_function(value: object) -> bool:
    """Also one that only some instances offer, such as `predict_proba`."""
    return inspect.isroutine(value) and not isinstance(value, property)


def write_reference(app: Sphinx) -> None:
    folder = Path(app.srcdir, "reference")
    folder.mkdir(exist_ok=True)
    for path, value in public_names():
        name = path.rpartition(".")[2]
        if not inspect.isclass(value):
            body = f".. autofunction:: {path}"
        elif issubclass(value, Exception):
            body = f".. autoexception:: {path}"
        else:
            methods = ", ".join(each for each in dir(value) if is_method(value, each))
            body = f".. autoclass:: {path}\n   :members: {methods}"
        (folder / f"{path}.rst").write_text(f"{name}\n{'=' * len(name)}\n\n{body}\n")


def toctree(pages: list[str], caption: str = "") -> str:
    options = f":hidden:\n:caption: {caption}" if caption else ":hidden:"
    return "\n".join(["\n```{toctree}", options, "", *pages, "```\n"])


def add_navigation(app: Sphinx, page: str, source: list[str]) -> None:
    if page == root_doc:
        contents = Path(app.srcdir, "docs/README.md").read_text("utf-8")
        source[0] += toctree(["docs/README"])
        for caption, text in re.findall(r"^## (.*)\n([^#]*)", contents, re.M):
            source[0] += toctree([f"docs/{x}" for x in re.findall(r"\((\S+)\.md\)", text)], caption)
        source[0] += toctree(["CHANGELOG", "examples/README"], "About")
    elif page == "docs/api":
        pages = {path.rpartition(".")[2]: f"/reference/{path}" for path, _ in public_names()}
        for name, target in pages.items():
            source[0] = source[0].replace(f"`{name}`", f"[`{name}`]({target}.rst)")
        source[0] += toctree([pages[name] for name in sorted(pages, key=str.lower)])


def escape_bars(app: Sphinx, *details: object) -> None:
    """In our docstrings `|x|` is a length, which reStructuredText would take for a substitution."""
    lines = details[-1]
    text = re.sub(r"(`[^`]*`|^>>> .*|^\.\.\. .*)|\|", lambda x: x[1] or r"\|", "\n".join(lines), flags=re.M)
    lines[:] = text.split("\n")


def setup(app: Sphinx) -> None:
    app.connect("builder-inited", write_reference)
    app.connect("source-read", add_navigation)
    app.connect("autodoc-process-docstring", escape_bars)
