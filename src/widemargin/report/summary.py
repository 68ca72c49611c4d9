"""A training run in a few lines for people: what was read, set aside and chosen, and its score."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from widemargin.diagnostics.curves import wilson
from widemargin.preprocessing.columns.roles import ROLES
from widemargin.readers.table import Table
from widemargin.report.description import describe, notable_parameters
from widemargin.report.splits import found_facts, meanings, split_text
from widemargin.report.wording import (
    Description,
    classes_text,
    parameters_text,
    score_text,
    solution_facts,
)
from widemargin.runtime.words import counted, names_text
from widemargin.train.assessment import Assessment
from widemargin.train.examples import Examples
from widemargin.train.families import CLASSIFY
from widemargin.train.plans.preparation import Preparation
from widemargin.train.rare_classes import ClassScores
from widemargin.train.request import ModelOptions, Parameters, Request
from widemargin.train.thresholds import Reach
from widemargin.train.training import Trained
from widemargin.train.tuning.contest import Tuning
from widemargin.train.workload import Switch

Facts = list[tuple[str, str]]

_MOST_CLASS_LINES = 8
_MOST_NAMED = 6  # columns of one type
_BASELINES = {
    "mean_cost": "always the cheapest answer",
    "log_loss": "the class frequencies alone",
    "f1": "always the positive class",
    "rmsle": "always the geometric mean",
    "mae": "always the median",
    "rmse": "always the mean",
    "r2": "always the mean",
}


class Reading(NamedTuple):
    """How a file was read. `guesses_target` says that none was named, so that it is the last."""

    notes: Sequence[str] = ()
    guesses_target: bool = False


_AS_GIVEN = Reading()


def summary_of(trained: Trained, request: Request, reading: Reading = _AS_GIVEN) -> Facts:
    models = request.models
    facts, tuning, assessment = describe(trained.pipeline), trained.tuning, trained.assessment
    notable = notable_parameters(trained.pipeline)
    defaults, solution = untuned_parameters(trained, models.parameters), solution_facts(facts)
    solution = [(name, text + _why_threshold(name, facts, models)) for name, text in solution]
    members = [solution.pop(0)] if facts["members"] else []
    untuned = f" (defaults, not tuned: {', '.join(defaults)})" if defaults else ""
    return [
        *data_facts(trained.preparation, request, reading),
        *_encoding_facts(facts, models.scale),
        ("Model", f"{facts['model']}, {parameters_text(notable)}{untuned}".removesuffix(", ")),
        *members,
        *(_tuning_facts(tuning, assessment, facts) if tuning else ()),
        *(_switch_facts(trained.switch, request.resources.time_limit) if trained.switch else ()),
        *(_score_facts(trained, assessment) if assessment else ()),
        *(_reach_facts(trained.reach) if trained.reach else ()),
        *(_class_facts(trained, trained.by_class) if trained.by_class else ()),
        *([("Device", f"{models.device}, for the last fit")] if models.device != "cpu" else ()),
        *solution,
    ]


def _why_threshold(name: str, facts: Description, models: ModelOptions) -> str:
    if name != "Threshold" or (facts["threshold"] == 0.5 and not models.aim):
        return ""
    if models.aim:
        return f", as set for {models.aim} on the held-out folds"
    return (
        ", as set on the held-out folds. Otherwise it would seldom answer anything but one class; "
        'for that, train with `metric="accuracy"`'
    )


def _reach_facts(reach: Reach) -> Facts:
    def share(value: float, rows: int) -> str:
        low, high = wilson(value, max(rows, 1))
        return f"{value:.1%} (95% interval {low:.1%} to {high:.1%})" if rows else "none"

    return [
        ("Recall", f"{share(reach.recall, reach.n_cases)} of {reach.positive} is caught"),
        ("Precision", f"{share(reach.precision, reach.n_flagged)} of what is flagged is right"),
    ]


def untuned_parameters(trained: Trained, given: Parameters) -> list[str]:
    settled = {*given, *(trained.tuning.chosen if trained.tuning else ())}
    settled |= {"n_landmarks"} if trained.switch else set()
    return [name for name in notable_parameters(trained.pipeline) if name not in settled]


def data_facts(preparation: Preparation, request: Request, reading: Reading) -> Facts:
    examples = preparation.examples
    X, skipped = examples.X, [f"{n:,} {why}" for why, n in examples.skipped.items()]
    unit = preparation.unit
    size = counted(examples.n_rows, unit)
    if unit == "row" and not isinstance(X, Table):
        size += f", {counted(X.shape[1], 'feature')}"
    facts = [("Data", f"{examples.name}: {size}")]
    facts += [("Read as", "; ".join(reading.notes))] if reading.notes else []
    facts += [("Skipped", f"{unit}s: {', '.join(skipped)}")] if skipped else []
    if isinstance(X, Table) and X.schema.target is not None:
        guessed = " (the last column; name another with `target`)" if reading.guesses_target else ""
        facts.append(("Target", names_text([X.schema.target]) + guessed))
    is_guess = request.data.task == "auto"
    if examples.task != CLASSIFY:
        other = " (chosen from the labels; if they are classes, use `AutoClassifier`)"
        facts.append(("Task", "regress" + (other if is_guess else "")))
    else:
        classes = list(examples.classes)
        may_be_amounts = is_guess and (isinstance(X, Table) or unit == "image") and len(classes) > 2
        may_be_amounts = may_be_amounts and all(c.replace(".", "").isdigit() for c in classes)
        other = " (if they are amounts, use `AutoRegressor`)" if may_be_amounts else ""
        facts.append(("Classes", classes_text(classes) + other))
        facts += _rare_facts(examples, request.split.cv)
    return [
        *facts,
        *_input_facts(preparation, request.models.features),
        *found_facts(preparation.split, unit),
    ]


def _input_facts(preparation: Preparation, features: str) -> Facts:
    examples, facts = preparation.examples, []
    if examples.overflow is not None:
        text = (
            f"it would not fit in {examples.overflow.memory / 1e9:.3g} GB (`memory`). Encoding, "
            f"tuning and the score use a sample of {len(examples.y):,} rows; the final fit uses all"
        )
        facts.append(("In chunks", text))
    if preparation.roles is not None:
        facts.append(("Columns", _roles_text(preparation.roles)))
    if examples.set_aside:
        facts.append(("Set aside", _reasons_text(examples.set_aside)))
    if (images := preparation.collection) is not None:
        (height, width), [(_, step)] = images.size, preparation.fitted
        size = f"{width} x {height} pixels" + ("" if images.is_uniform else " at the median")
        ranges = sorted(set(filter(None, (step.brightness_.integers, step.brightness_.floats))))
        depth = "".join(f", black at {black:g} and white at {white:g}" for black, white in ranges)
        names = " + ".join(name for name, _, _ in step.parts)
        how = " (chosen automatically; name others with `features`)" * (features == "auto")
        facts.append(("Images", f"{size}, {'colour' if images.has_color else 'grey'}{depth}"))
        facts.append(("Features", f"{names}, {counted(step.n_features_out_, 'value')}{how}"))
    return facts


def _roles_text(roles: Mapping[str, str]) -> str:
    words = {"number": "numbers", "category": "categories", "date": "dates", "text": "of text"}
    words["image"] = "of images"
    parts = []
    for role in ROLES:
        if names := [name for name in roles if roles[name] == role]:
            word = role if len(names) == 1 and role not in ("text", "image") else words[role]
            few = f" ({names_text(names, _MOST_NAMED)})" if len(names) <= _MOST_NAMED else ""
            parts.append(f"{len(names):,} {word}{few}")
    return ", ".join(parts)


def _reasons_text(reasons: Mapping[str, str]) -> str:
    by_reason = defaultdict(list)
    for name, reason in reasons.items():
        by_reason[reason].append(name)
    return "; ".join(f"{names_text(names)} ({reason})" for reason, names in by_reason.items())


def _rare_facts(examples: Examples, folds: int) -> Facts:
    counts = np.unique(examples.y, return_counts=True)[1].tolist()
    sizes = zip(examples.classes, counts, strict=False)
    rare = [f"{label} ({count})" for label, count in sizes if count < folds]
    if not rare or examples.overflow is not None:
        return []
    return [("Rare", f"{names_text(rare)}: too few examples to learn well, or to score")]


def _encoding_facts(facts: Description, scale: str) -> Facts:
    scaling = facts["scale"] + (" (chosen automatically)" if scale == "auto" else "")
    if facts["tamed"]:
        scaling += f"; long tails drawn in: {names_text(facts['tamed'])}"
    images = [f"{own} of {name}" for name, own in (facts["image_columns"] or {}).items()]
    return [("Features", "; ".join(images))] * bool(images) + [("Scaling", scaling)]


def _tuning_facts(tuning: Tuning, assessment: Assessment | None, model: Description) -> Facts:
    scored_by = assessment.metric if assessment else tuning.metric
    names = "the weights" if model["members"] else ", ".join(tuning.chosen) or "the family"
    if tuning.score is None:
        return [("Tuned", f"no candidate was scored, so it has a first guess of {names}")]
    tried = f"{counted(tuning.candidates, 'candidate')} in {tuning.seconds:.1f} s"
    ending = ", until the time limit" if tuning.limit_reached else ""
    aim = "" if tuning.metric == scored_by else f" for {tuning.metric}, which sees the ranking"
    facts = [("Tuned", f"{names}{aim}, from {tried}{ending}")]
    beaten = dict.fromkeys(t.family for t in tuning.trials if t.family != tuning.winner.family)
    if tuning.best_single:
        name, score = tuning.best_single
        if model["threshold"] in (None, 0.5):  # the score was taken before any other was set
            name += f" would score {scored_by} {score_text(scored_by, score)}"
        facts.append(("Best single", f"{name}; for that, add `single=True`"))
    elif beaten:
        facts.append(("Also tried", ", ".join(beaten)))
    return facts


def _switch_facts(switch: Switch, time_limit: float) -> Facts:
    text = (
        f"fitted on {switch.landmarks:,}, as the exact fit would take roughly "
        f"{float(f'{switch.exact_seconds:.2g}'):,g} s, past the time limit of "
        f"{time_limit:g} s. "
        'For the exact fit, add `params={"n_landmarks": None}`'
    )
    return [("Landmarks", text)]


def _score_facts(trained: Trained, assessment: Assessment) -> Facts:
    method = method_text(assessment, trained.preparation)
    is_chance = assessment.lead <= 2 * assessment.spread / math.sqrt(len(assessment.scores))
    verdict = "; the model is not clearly better" if is_chance else ""
    if is_chance and trained.by_class and trained.by_class.beats_chance:
        verdict = "; that finds no row of another class, so go by the lines below"
    others = [
        ("", f"{_mean_text(other)} for rows with {meanings(way)[1]}")
        for way, other in trained.other_scores
    ]
    usual = " and ".join(meanings(way)[0] for way, _ in trained.other_scores)
    meaning = f" for rows with {usual}" if others else ""
    return [
        ("Score", f"{_mean_text(assessment)}{meaning}, by {method}"),
        *others,
        ("Baseline", baseline_text(assessment) + verdict),
    ]


def _mean_text(assessment: Assessment) -> str:
    metric = assessment.metric
    spread = f" +/- {score_text(metric, assessment.spread, digits=2)}"
    return f"{metric} {score_text(metric, assessment.mean)}" + spread * (len(assessment.scores) > 1)


def _class_facts(trained: Trained, scores: ClassScores) -> Facts:
    """Of many classes, the rarest are shown."""
    examples = trained.preparation.examples
    names, counts = list(examples.classes), np.unique(examples.y, return_counts=True)[1]
    lines = [
        f"{names[place]}: recall {_share_text(scores.recall[place])}, "
        f"precision {_share_text(scores.precision[place])}"
        for place in sorted(np.argsort(counts, kind="stable")[:_MOST_CLASS_LINES])
    ]
    facts = [("" if place else "By class", line) for place, line in enumerate(lines)]
    facts = [] if trained.reach else facts
    if not math.isnan(scores.roc_auc):
        verdict = "" if scores.beats_chance else ", which is not clearly better"
        facts.insert(0, ("AUC", f"{scores.roc_auc:.3f}, where chance gives 0.5{verdict}"))
    return facts


def method_text(assessment: Assessment, preparation: Preparation) -> str:
    total = preparation.examples.n_rows
    rows = f"all {total:,}" if assessment.rows == total else f"{assessment.rows:,} of the {total:,}"
    nested = "nested " if assessment.is_nested else ""
    folds = f"{nested}{len(assessment.scores)}-fold cross-validation"
    if len(assessment.scores) == 1:
        folds = "one fold of a cross-validation"
    return f"{folds} on {rows} {preparation.unit}s, {split_text(preparation.split)}"


def _share_text(share: float) -> str:
    return "none" if math.isnan(share) else f"{share:.1%}"


def baseline_text(assessment: Assessment) -> str:
    metric = assessment.metric
    kind = _BASELINES.get(metric, "always the majority class")
    return f"{metric} {score_text(metric, assessment.baseline)}, for {kind}"
