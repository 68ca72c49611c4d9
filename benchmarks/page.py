"""The page of results. Each suite's output stands between two comments that name it."""

import contextlib
import io
import sys
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def section(page: Path | None, name: str) -> Iterator[None]:
    """What is printed inside also replaces this section of the page, if that has one."""
    if page is None or _marks(name)[0] not in page.read_text("utf-8"):
        yield
        return
    printed = io.StringIO()
    try:
        with contextlib.redirect_stdout(printed):
            yield
    finally:
        sys.stdout.write(printed.getvalue())
    before, _, after = _split(page, name)
    begin, end = _marks(name)
    page.write_text(f"{before}{begin}\n\n{printed.getvalue().strip()}\n\n{end}{after}", "utf-8")


def rows(page: Path, name: str) -> list[dict[str, str]]:
    """Those of all the tables in a section, each by its own table's headings."""
    found = []
    for paragraph in _split(page, name)[1].split("\n\n"):
        lines = [line.split("|")[1:-1] for line in paragraph.splitlines() if line.startswith("|")]
        cells = [[cell.strip() for cell in line] for line in lines]
        found += [dict(zip(cells[0], line, strict=True)) for line in cells[2:]]
    return found


def _marks(name: str) -> tuple[str, str]:
    return f"<!-- begin {name} -->", f"<!-- end {name} -->"


def _split(page: Path, name: str) -> tuple[str, str, str]:
    begin, end = _marks(name)
    before, rest = page.read_text("utf-8").split(begin)
    inside, after = rest.split(end)
    return before, inside, after
