"""The benchmark's command line. A suite is a module with `WORKLOADS` and `run(names, settings)`."""

import argparse
import importlib
import os
import platform
from importlib import metadata
from pathlib import Path

from benchmarks import page
from benchmarks.harness import Settings

SUITES = (
    "kernel_svm",
    "thunder",
    "gpu",
    "first_use",
    "kernel_costs",
    "probabilities",
    "kernel_regression",
    "kernel_ridge",
    "landmarks",
    "svmlight_files",
    "table_files",
    "linear_dense",
    "linear_sparse",
    "small_jobs",
    "feature_maps",
    "image_features",
    "detection",
    "streaming",
    "shards",
    "perceptron",
    "generative",
    "segmentation",
    "search",
    "tuned_training",
    "scenes",
    "tuned_tables",
    "table_suite",
    "libsvm_tools",
    "exports",
    "trees",
)
PACKAGES = (
    "widemargin",
    "numpy",
    "scipy",
    "numba",
    "scikit-learn",
    "scikit-learn-intelex",
    "thundersvm-cpu",
    "liblinear-multicore",
    "pandas",
    "polars",
    "scikit-image",
    "onnxruntime",
    "dask",
    "torch",
    "catboost",
    "lightgbm",
)


def main() -> None:
    suites = {name: importlib.import_module(f"benchmarks.{name}") for name in SUITES}
    listing = "\n".join(f"  {name}: {' '.join(s.WORKLOADS)}" for name, s in suites.items())
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Time widemargin beside its peers.",
        epilog=f"suites and their workloads:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("data", type=Path, help="the data folder; docs/benchmarks.md gives its layout")
    add("names", nargs="*", metavar="NAME", help="suites or workloads to run (default: all)")
    add("--threads", type=int, default=os.cpu_count(), help="threads for every library")
    add("--repeats", type=int, default=3, help="turns that each library takes")
    add("--dtype", choices=("float32", "float64"), default="float32", help="type of the input")
    add("--skip", action="append", default=[], metavar="LIBRARY", help="leave a library out")
    add("--once", action="append", default=[], metavar="LIBRARY", help="give a slow one one turn")
    add("--keep", type=Path, metavar="FOLDER", help="store the --once runs there, and reuse them")
    add("--write", type=Path, metavar="PAGE", help="put each whole suite's tables in this page")
    args = parser.parse_args()

    known = {*suites, *(name for suite in suites.values() for name in suite.WORKLOADS)}
    if unknown := sorted(set(args.names) - known):
        parser.error(f"no suite or workload is called {', '.join(unknown)}; see --help")
    if not args.data.is_dir():
        parser.error(f"{args.data} is not a folder")
    settings = Settings(
        args.data,
        args.threads,
        args.repeats,
        args.dtype,
        frozenset(args.skip),
        frozenset(args.once),
        args.keep,
    )
    with page.section(args.write, "versions"):
        print(", ".join([f"Python {platform.python_version()}", *_installed_versions()]) + ".")
    for title, suite in suites.items():
        everything = not args.names or title in args.names
        if names := [name for name in suite.WORKLOADS if everything or name in args.names]:
            with page.section(args.write if len(names) == len(suite.WORKLOADS) else None, title):
                # Each section names its own processor, since one can be renewed without the rest.
                command = _command(title if everything else " ".join(names), settings)
                threads = f"{settings.threads} thread" + "s" * (settings.threads > 1)
                print(f"\n`{command}`, on {threads} of {_processor()}")
                suite.run(names, settings)


def _command(names: str, settings: Settings) -> str:
    """That which repeats one part of this run."""
    words = ["python -m benchmarks DATA", names, f"--repeats {settings.repeats}"]
    words += [f"--threads {settings.threads}"] * (settings.threads != os.cpu_count())
    words += [f"--dtype {settings.dtype}"] * (settings.dtype != "float32")
    words += [f"--once {library}" for library in sorted(settings.once)]
    return " ".join([*words, *(f"--skip {library}" for library in sorted(settings.skip))])


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    vectors = " with AVX-512" if "avx512f" in text else " with AVX2" if "avx2" in text else ""
    for line in text.splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip() + vectors
    return platform.processor() or platform.machine()


def _installed_versions() -> list[str]:
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    return [f"{name} {installed[name]}" for name in PACKAGES if name in installed]


if __name__ == "__main__":
    main()
