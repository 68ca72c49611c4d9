"""Builds a wheel that carries compiled code, into `dist/`: `python -m tools.wheel`.

The code is for this Python and Numba, and for each standard level of processor that this machine
can run. It is compiled by `widemargin warmup --all`, in a copy of the sources.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from widemargin.runtime.compiling.places import PACKAGE, SHIPPED, prefix_of
from widemargin.runtime.compiling.processors import Processor, levels

ROOT = Path(__file__).parents[1]


def compile_for(level: Processor, project: Path) -> None:
    print(f"Compiling for {level.name}.", flush=True)
    environment = {name: value for name, value in os.environ.items() if "NUMBA" not in name}
    environment |= {"NUMBA_CPU_NAME": level.name, "NUMBA_CPU_FEATURES": level.features}
    environment |= {"NUMBA_CACHE_DIR": str(project / "cache"), "PYTHONPATH": str(project / "src")}
    subprocess.run(
        [sys.executable, "-m", "widemargin", "warmup", "--all"], env=environment, check=True
    )


def check_complete(cache: Path) -> None:
    entry_point = re.compile(r"@jit(?!.*(inline|internal))")
    for source in PACKAGE.rglob("*.py"):
        has_loops = entry_point.search(source.read_text("utf-8"))
        if has_loops and not any(cache.rglob(prefix_of(source) + "*")):
            sys.exit(f"No job of warmup/jobs.py compiles {source.relative_to(PACKAGE)}. Add one.")


def main() -> None:
    if not levels():
        sys.exit("A wheel's code needs x86-64 with AVX2, or aarch64. This machine has neither.")
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder)
        shutil.copytree(ROOT / "src", project / "src", ignore=shutil.ignore_patterns("__pycache__"))
        for name in ("pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(ROOT / name, project)
        for level in levels():
            compile_for(level, project)
        check_complete(project / "cache")
        # Only now, or the lower levels' code would be found, and not compiled for the higher.
        shutil.move(project / "cache" / "widemargin", project / "src" / "widemargin" / SHIPPED.name)
        for older in ROOT.glob("dist/widemargin-*.whl"):
            older.unlink()
        options = ["--quiet", "--disable-pip-version-check", "--no-deps", "-w", ROOT / "dist"]
        subprocess.run([sys.executable, "-m", "pip", "wheel", *options, project], check=True)
    for wheel in ROOT.glob("dist/widemargin-*.whl"):
        print(f"Built {wheel.relative_to(ROOT)}, of {wheel.stat().st_size / 1e6:.1f} MB.")


if __name__ == "__main__":
    main()
