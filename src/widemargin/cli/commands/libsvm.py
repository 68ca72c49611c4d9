"""`widemargin svm-train`, `svm-predict` and `svm-scale`, which take LIBSVM's own flags."""

import math
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import typer

from widemargin.cli import outputs, printing
from widemargin.runtime.errors import InputError
from widemargin.runtime.files import atomic_write
from widemargin.runtime.words import counted

# Every word reaches the command, and -h is the shrinking flag.
RAW_WORDS = {
    "ignore_unknown_options": True,
    "allow_extra_args": True,
    "help_option_names": ["--help"],
}


class Flag(NamedTuple):
    """The setting that a flag gives, what it takes in words, and the test of a number for it."""

    name: str
    takes: str = "a number"
    accepts: Callable[[float], bool] | None = math.isfinite  # None for a file's name
    convert: Callable[[float], Any] = float
    values: int = 1


def _whole(name: str, least: int, most: float = math.inf, convert: Any = int) -> Flag:
    takes = f"a whole number from {least} " + ("up" if most == math.inf else f"to {most}")
    return Flag(name, takes, lambda x: x.is_integer() and least <= x <= most, convert)


def _positive(name: str) -> Flag:
    return Flag(name, "a number above 0", lambda x: 0 < x < math.inf)


def _not_negative(name: str) -> Flag:
    return Flag(name, "a number from 0 up", lambda x: 0 <= x < math.inf)


_PREDICT_FLAGS = {"-b": _whole("probability", 0, 1, bool), "-q": Flag("quiet", values=0)}
_TRAIN_FLAGS = _PREDICT_FLAGS | {
    "-s": _whole("svm_type", 0, 4),
    "-t": _whole("kernel_type", 0, 4),
    "-d": _whole("degree", 0, 1000),
    "-g": _not_negative("gamma"),
    "-r": Flag("coef0"),
    "-c": _positive("C"),
    "-n": Flag("nu", "a number above 0 and up to 1", lambda x: 0 < x <= 1),
    "-p": _not_negative("epsilon"),
    "-m": _positive("cache_size"),
    "-e": _positive("tol"),
    "-h": _whole("shrinking", 0, 1, bool),
    "-v": _whole("folds", 2),
    "-w": _not_negative("weights"),
}
_SCALE_FLAGS = {
    "-l": Flag("lower"),
    "-u": Flag("upper"),
    "-y": Flag("y", "two numbers", values=2),
    "-s": Flag("save", "a file's name", None),
    "-r": Flag("restore", "a file's name", None),
}


def svm_train(context: typer.Context) -> None:
    """Train with LIBSVM's flags, and write its model file.

    \b
    widemargin svm-train [options] training_set_file [model_file]
      -s TYPE    0 C-SVC (default), 1 nu-SVC, 2 one-class, 3 epsilon-SVR, 4 nu-SVR
      -t KERNEL  0 linear, 1 polynomial, 2 Gaussian (default), 3 sigmoid, 4 precomputed
      -d DEGREE  default 3          -g GAMMA  default 1/features    -r COEF0  default 0
      -c COST    default 1          -n NU     default 0.5           -p TUBE   default 0.1
      -e TOL     default 0.001      -m MB     the kernel cache      -h 0|1    shrinking
      -b 0|1     also fit probabilities
      -wi X      multiply the cost of class i by X, as in -w1 5 or -w-1 0.2
      -v N       print the N-fold cross-validated score, and write no model
      -q         print no summary
    """
    given, files = _parse("svm-train", context.args, _TRAIN_FLAGS, "training_set_file [model_file]")
    quiet, folds = given.pop("quiet", False), given.pop("folds", None)
    output = files[1] if len(files) > 1 else f"{Path(files[0]).name}.model"
    if not folds:
        outputs.check([output], files[:1])

    from widemargin.compat import predicting, training
    from widemargin.compat.problem import read_problem
    from widemargin.compat.summary import summary_lines
    from widemargin.storage.libsvm.models import write_text_model

    problem = read_problem(files[0])
    settings = training.Settings(**given).settled(problem)
    if not folds:
        trained = training.train(problem, settings)
        write_text_model(trained.model, output)
        if not quiet:
            print(*summary_lines(problem, settings, trained), sep="\n")
        return
    if folds > len(problem.y):
        printing.notify("warning", "-v is above the number of rows, so each row is a fold.")
    predictions = training.cross_validate(problem, settings, folds)
    if settings.task == "regress":
        error, correlation = predicting.regression_scores(problem.y, predictions)
        print(f"Cross Validation Mean squared error = {error:g}")
        print(f"Cross Validation Squared correlation coefficient = {correlation:g}")
    else:
        print(f"Cross Validation Accuracy = {100 * (predictions == problem.y).mean():g}%")


def svm_predict(context: typer.Context) -> None:
    """Predict from a LIBSVM or LIBLINEAR model file, with LIBSVM's flags.

    \b
    widemargin svm-predict [options] test_file model_file output_file
      -b 0|1  also write probabilities, and decide by them
      -q      print no result
    """
    usage = "test_file model_file output_file"
    given, (data, path, output) = _parse("svm-predict", context.args, _PREDICT_FLAGS, usage)
    outputs.check([output], [data, path])

    from widemargin.compat import predicting
    from widemargin.compat.problem import read_problem
    from widemargin.storage.libsvm.models import read_text_model

    model: Any = read_text_model(path)
    probability, lines = given.get("probability", False), []
    if model is None:
        raise InputError(
            f"{path} is not a LIBSVM model file. The order is {usage}; for a model from "
            "widemargin train, use widemargin predict."
        )
    if probability and not model.has_probabilities:
        raise InputError("Model does not support probability estimates. Train it with -b 1.")
    if probability and model.task == "regress":
        lines.append(f"{predicting.LAPLACE}{model.prob_a[0]:g}")
    if model.has_probabilities and not probability:
        lines.append("Model supports probability estimates, but disabled in prediction.")
    problem = read_problem(data)
    results = predicting.predict(model, problem, probability)
    with atomic_write(output) as file:
        file.writelines(predicting.output_blocks(model, results))
    if "quiet" not in given:
        print(*lines, *predicting.result_lines(model.task, problem.y, results[:, 0]), sep="\n")


def svm_scale(context: typer.Context) -> None:
    """Scale a data file to standard output, with LIBSVM's flags.

    \b
    widemargin svm-scale [options] data_filename
      -l LOWER        default -1
      -u UPPER        default +1
      -y LOWER UPPER  also scale the targets
      -s FILE         save the ranges
      -r FILE         use saved ranges, and their limits
    """
    given, (data,) = _parse("svm-scale", context.args, _SCALE_FLAGS, "data_filename")
    limits, y_limits = (given.get("lower", -1.0), given.get("upper", 1.0)), given.get("y")
    if any(lower >= upper for lower, upper in (limits, y_limits or limits)):
        raise InputError("Each lower limit must be below its upper limit.")
    if "save" in given and "restore" in given:
        raise InputError("Give -s to save ranges or -r to use them, but not both.")
    outputs.check(["-", given.get("save")], [data, given.get("restore")])

    from widemargin.compat import scaling
    from widemargin.compat.problem import read_problem
    from widemargin.storage.libsvm.ranges import read_ranges

    problem = read_problem(data)
    ranges = scaling.find_ranges(problem, limits, y_limits)
    if "restore" in given:
        saved = read_ranges(given["restore"])
        scaling.warn_of_unseen(problem, saved, given["restore"])
        ranges = replace(saved, y=saved.y or ranges.y)
    if "save" in given:
        with atomic_write(given["save"]) as file:
            ranges.write(file)
    with printing.until_pipe_closes():
        sys.stdout.buffer.writelines(scaling.scaled_blocks(problem, ranges))
        sys.stdout.buffer.flush()


def _parse(
    command: str, words: Sequence[str], flags: Mapping[str, Flag], files: str
) -> tuple[dict[str, Any], list[str]]:
    """The settings by name, and the files. `files` is their usage, with [optional] ones."""
    usage = f"Usage: widemargin {command} [options] {files}. See --help."
    given, found, left = dict[str, Any](), [], list(words)
    while left:
        word = left.pop(0)
        if word == "-" or not word.startswith("-"):
            found.append(word)
            continue
        label = re.fullmatch(r"-w([+-]?[0-9]{1,10})(\.0*)?", word)
        flag = None if word == "-w" else flags.get("-w" if label else word)
        if flag is None:
            raise InputError(f"Unknown option: {word}. {usage}")
        values = [_value(word, flag, left.pop(0) if left else None) for _ in range(flag.values)]
        if label:
            weights = given.setdefault(flag.name, {})
            weights[int(label[1])] = weights.get(int(label[1]), 1.0) * values[0]
        else:
            given[flag.name] = values[0] if flag.values == 1 else tuple(values) or True
    names = files.split()
    if not len(names) - files.count("[") <= len(found) <= len(names):
        raise InputError(f"Got {counted(len(found), 'file name')}. {usage}")
    return given, found


def _value(word: str, flag: Flag, text: str | None) -> Any:
    if text is None:
        raise InputError(f"{word} takes {flag.takes}.")
    if flag.accepts is None:
        return text
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not flag.accepts(number):
        raise InputError(f"{word} takes {flag.takes}; got {text!r}.")
    return flag.convert(number)
