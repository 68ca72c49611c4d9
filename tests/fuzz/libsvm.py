"""LIBSVM's and LIBLINEAR's model files, and svm-scale's ranges: refused, or fit for every use."""

import functools
import itertools

import numpy as np
import scipy.sparse as sp

import widemargin as wm
from tests.fuzz import text
from tests.fuzz.uses import attempt, describe_and_save
from widemargin.compat import predicting, problem, scaling
from widemargin.storage.libsvm import linear_model, ranges, svm_model

_ROWS = np.array([[0.5, 0, -1, 2], [0, 0, 0, 0], [1, 2, 3, 4]])
_DATA = b"1 0:1 1:0.5 3:-1 4:2\n2 0:2\n-1 0:3 1:1 2:2 3:3 9:4\n"


@functools.cache
def originals():
    svms = itertools.product(svm_model.TASKS, svm_model.KERNELS, (1, 2, 3))
    linears = itertools.product(linear_model.TASKS, (-1, 1), (1, 2, 3))
    texts = [_svm(*svm) for svm in svms if svm[2] == 2 or "svc" in svm[0]]
    texts += [_linear(*m) for m in linears if m[2] == 2 or linear_model.TASKS[m[0]] == "classify"]
    scales = [b"x\n-1 1\n1 0 2\n3 -1 3\n", b"y\n0 1\n-1 2\nx\n0 1\n0 1 3\n2 0 0.5\n9 0 4\n"] * 5
    return [("model.txt", text.encode()) for text in texts] + [("ranges.txt", s) for s in scales]


def make_case(rng):
    name, content = rng.choice(originals())
    return name, text.packed(rng, text.mutated(rng, content))


def check(path):
    is_model = path.name == "model.txt"
    try:
        found = wm.load(path) if is_model else ranges.read_ranges(path)
    except wm.InputError:
        return False
    data = path.with_name("data.txt")
    data.write_bytes(_DATA)
    rows = problem.read_problem(data)
    if not is_model:
        attempt(lambda: list(scaling.scaled_blocks(rows, found)))
        return True
    for method in ("predict", "decision_function", "predict_proba"):
        for X in (_ROWS, sp.csr_matrix(_ROWS)) if hasattr(found, method) else ():
            attempt(getattr(found, method), X)
    attempt(_as_svm_predict, found.model_, rows)
    describe_and_save(found, path)
    return True


def _as_svm_predict(model, rows):
    results = predicting.predict(model, rows, model.has_probabilities)
    assert len(results) == len(rows.y)
    list(predicting.output_blocks(model, results))


def _svm(kind, kernel, classes):
    pairs, each = classes * (classes - 1) // 2, 2 * (classes > 1)
    lines = [f"svm_type {kind}", f"kernel_type {kernel}", "degree 3", "gamma 0.5", "coef0 1"]
    lines += [f"nr_class {classes}", f"total_sv {each * classes}", "rho" + " 0.25" * pairs]
    if "svc" in kind:
        lines += [_labels(classes), "probA" + " -2" * pairs, "probB" + " 0.5" * pairs]
        lines.append("nr_sv" + f" {each}" * classes)
    else:
        lines.append("probA 0.5" if "svr" in kind else "prob_density_marks 0 1 2 3 4 5 6 7 8 9")
    lines.append("SV")
    for n in range(each * classes):
        features = f"0:{n % 3 + 1}" if kernel == "precomputed" else f"1:{n} {2 + n % 3}:-0.5"
        lines.append(f"{(-1) ** n} " * (classes - 1) + features)
    return "\n".join([*lines, ""])


def _linear(kind, bias, classes):
    lines = [f"solver_type {kind}", f"nr_class {classes}"]
    lines += [_labels(classes)] * (linear_model.TASKS[kind] == "classify")
    lines += ["nr_feature 3", f"bias {bias}", *["rho 0.5"] * (kind == "ONECLASS_SVM"), "w"]
    outputs = 1 if classes == 2 and kind != "MCSVM_CS" else classes
    lines += [f"{n - 1.5} " * outputs for n in range(3 + (bias > 0))]
    return "\n".join([*lines, ""])


def _labels(count):
    return " ".join(["label", "1", "-1", "2"][: count + 1])
