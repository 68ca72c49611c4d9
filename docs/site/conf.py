"""Sphinx's settings for `make docs`, which builds a copy of the repository's Markdown files.

The pages stay plain Markdown, so that they also read well in a clone. What only a site needs is
added here: a sidebar from the contents page, and a page for each public name.
"""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path

from docutils import nodes
from docutils.parsers.rst import roles
from sphinx.application import Sphinx

import widemargin as wm

project = "widemargin"
release = wm.__version__
root_doc = "README"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
highlight_language = "python"
smartquotes_action = "D"  # dashes only, so that a value such as 'auto' keeps its quotes
toc_object_entries_show_parents = "hide"

default_role = "literal"
napoleon_use_rtype = False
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


def methods(cls: type) -> list[str]:
    """Those that a user calls, without scikit-learn's routing of metadata or all of an array's."""
    owners = [base for base in cls.__mro__ if base.__module__.startswith(("widemargin", "sklearn"))]
    return sorted(
        {
            name
            for base in owners
            for name, value in vars(base).items()
            if inspect.isroutine(value)  # also one that only some instances offer
            and not re.fullmatch(r"_.*|.*_|set_\w+_request|get_metadata_routing", name)
        }
    )


def write_reference(app: Sphinx) -> None:
    folder = Path(app.srcdir, "reference")
    folder.mkdir(exist_ok=True)
    for path, value in public_names():
        title = path.partition(".")[2]
        body = f".. autofunction:: {path}"
        if inspect.isclass(value):
            members = ", ".join(methods(value))
            body = f".. autoclass:: {path}" + (f"\n   :members: {members}" if members else "")
        (folder / f"{path}.rst").write_text(f"{title}\n{'=' * len(title)}\n\n{body}\n")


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
        source[0] += toctree(sorted(pages.values(), key=lambda x: (x.count("."), x)))


def escape_bars(app: Sphinx, *details: object) -> None:
    """In our docstrings `|x|` is a length, which reStructuredText would take for a substitution."""
    lines = details[-1]
    code_or_bar = re.compile(r"(`+[^`]*`+|^>>> .*(?:\n.+)*)|\|", re.M)
    lines[:] = code_or_bar.sub(lambda found: found[1] or r"\|", "\n".join(lines)).split("\n")


def setup(app: Sphinx) -> None:
    roles.register_generic_role("math", nodes.literal)  # or a page would fetch MathJax
    app.connect("builder-inited", write_reference)
    app.connect("source-read", add_navigation)
    app.connect("autodoc-process-docstring", escape_bars)
