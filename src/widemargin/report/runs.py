"""The page for a run of `train`, and for one of `evaluate`."""

import dataclasses
from collections.abc import Sequence

from widemargin.auto import wording
from widemargin.auto.anatomy import brightness_of, expected_columns
from widemargin.auto.applying import Predictor
from widemargin.auto.description import describe, notable_parameters
from widemargin.auto.evaluated import evidence_of
from widemargin.auto.evaluation import Evaluation
from widemargin.auto.findings import find
from widemargin.auto.out_of_fold import out_of_fold
from widemargin.auto.request import Request
from widemargin.auto.summary import method_text
from widemargin.auto.training import Trained
from widemargin.report import privacy
from widemargin.report.page import Run, render


def training_page(
    trained: Trained, request: Request, facts: Sequence[tuple[str, str]], notes: Sequence[str]
) -> str:
    """`facts` are the run's summary, and `notes` its warnings."""
    method = "There are too few rows to hold any out, so this page has no scores."
    if trained.assessment is not None:
        method = (
            "Each prediction comes from a copy of the model that did not learn from that case: "
            f"{method_text(trained.assessment, trained.preparation)}."
        )
    evidence, examples = out_of_fold(trained, request), trained.preparation.examples
    schema = expected_columns(trained.pipeline).schema
    notes = privacy.without_cells(notes, schema, evidence.labels if evidence else None)
    brightness = brightness_of(trained.pipeline)
    run = Run("Training report", examples.name, method, facts, notes, trained.tuning, brightness)
    if evidence is None:
        return render(run, None)
    evidence = dataclasses.replace(evidence, X=privacy.used_columns(evidence.X, schema))
    return render(run, find(evidence, request.seed))


def evaluation_page(
    model: str, data: str, predictor: Predictor, result: Evaluation, notes: Sequence[str]
) -> str:
    """`model` and `data` name the files. The evaluation must have kept its rows."""
    evidence, about = evidence_of(predictor, result), describe(predictor.model)
    size = wording.counted(len(evidence.rows), "image" if evidence.has_images else "row")
    skipped = f"; skipped {result.n_unlabelled:,} without a true value" * bool(result.n_unlabelled)
    parameters = wording.parameters_text(notable_parameters(predictor.model))
    facts = [
        ("Data", f"{data}: {size}{skipped}"),
        *([("Classes", wording.classes_text(predictor.classes))] if predictor.classes else []),
        ("Model", f"{model}: {about['model']}, {parameters}".removesuffix(", ")),
        *wording.solution_facts(about),
    ]
    notes = privacy.without_cells(notes, predictor.expected.schema, evidence.labels)
    method = f"This is a fair test of {model} only if it did not learn from the same data."
    run = Run("Evaluation report", data, method, facts, notes, None, brightness_of(predictor.model))
    return render(run, find(evidence))
