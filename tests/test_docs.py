"""The manual's examples run, its links lead somewhere, and its reference pages miss nothing."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer

import widemargin as wm
from benchmarks.__main__ import SUITES
from widemargin.cli.main import app, main

ROOT = Path(__file__).parent.parent
PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text("utf-8")
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")])
}
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.S | re.M)
COMMANDS = typer.main.get_command(app).commands
LIBSVM_TOOLS = [name for name in COMMANDS if name.startswith("svm-")]


def command_lines(block):
    """The words after `widemargin`, on each line that starts with it."""
    lines = block.replace("\\\n", " ").splitlines()
    return [shlex.split(x, comments=True)[1:] for x in lines if x.startswith("widemargin ")]


def examples(page):
    """`make demo` stands for the README's commands, some of which need the reader's own files."""
    return [
        (language, block)
        for language, block in FENCE.findall(PAGES[page])
        if language == "python"
        or (
            language == "sh"
            and page.startswith("docs/")
            and re.search(r"examples/\w+\.csv|churn\.wm", block)
        )
    ]


def flags_in(text):
    return set(re.findall(r"(?<![\w-])(--[a-z][a-z-]*|-[a-zA-Z])", text))


def flags_of(command):
    if command in LIBSVM_TOOLS:  # they parse their own, and list them in the help
        return flags_in(COMMANDS[command].help)
    return {flag for option in COMMANDS[command].params for flag in option.opts if flag[0] == "-"}


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", FENCE.sub("", PAGES[page]))
    return [target for target in targets if "://" not in target]


def anchors(path):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", path.read_text("utf-8")), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def sections(page):
    """The text before the first section, and each section by its heading."""
    opening, *rest = re.split(r"^## (.*)\n", PAGES[page], flags=re.M)
    return opening, dict(zip(rest[::2], rest[1::2], strict=True))


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("examples").mkdir()
    for table in ROOT.glob("examples/*.csv"):
        shutil.copy(table, "examples")
    namespace = {}
    for language, block in examples(page):
        if language == "python":
            exec(block, namespace)
            continue
        for words in command_lines(block):
            hurry = ["--time-limit=0.5"] * (words[0] in ("train", "compare"))
            with pytest.raises(SystemExit) as exit:
                main([*words, *hurry])
            assert exit.value.code == 0, words


def test_the_commands_shown_have_their_flags():
    blocks = [block for text in PAGES.values() for _, block in FENCE.findall(text)]
    lines = [words for block in blocks for words in command_lines(block)]
    assert len(lines) > 20
    for command, *words in lines:
        assert flags_in(" ".join(words)) <= flags_of(command), (command, words)


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for link in links(page):
            name, _, anchor = link.partition("#")
            target = (ROOT / page).parent / name if name else ROOT / page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page, link))
    assert not broken


def test_the_contents_list_every_page():
    pages = {path.name for path in ROOT.glob("docs/*.md")} - {"README.md"}
    assert pages == set(links("docs/README.md"))


def test_the_api_page_has_exactly_the_public_names():
    def listed(text):
        first_cells = re.findall(r"^\| (.*?) \|", text, re.M)
        return set(re.findall(r"`(\w+)[`(]", " ".join(first_cells)))

    _, parts = sections("docs/api.md")
    packages = {name for name in wm.__all__ if hasattr(getattr(wm, name), "__path__")}
    for name in packages:
        assert listed(parts.pop(f"`wm.{name}`")) == set(getattr(wm, name).__all__)
    assert listed("".join(parts.values())) == set(wm.__all__) - packages


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_and_flag_is_documented(command):
    opening, parts = sections("docs/command-line.md")
    assert re.search(rf"`{command}[` ]", opening)
    if command in LIBSVM_TOOLS:
        (text,) = re.findall(rf"^\| `{command} .*", PAGES["docs/libsvm-tools.md"], re.M)
    else:
        text = opening + parts[command]
    assert flags_of(command) <= flags_in(text)


def test_no_flag_is_documented_that_does_not_exist():
    real = {"--help", "--version"}.union(*map(flags_of, COMMANDS))
    assert flags_in(PAGES["docs/command-line.md"]) <= real


def test_every_benchmark_suite_has_a_place_for_its_tables():
    marked = re.findall(
        r"<!-- begin (\w+) -->.*?<!-- end \1 -->", PAGES["docs/benchmarks.md"], re.S
    )
    assert set(marked) >= {*SUITES, "versions"} - {"gpu"}
