"""`widemargin inspect`."""

from typing import TYPE_CHECKING

from widemargin.cli import options, printing
from widemargin.report.wording import classes_text, detector_facts, parameters_text, solution_facts
from widemargin.runtime.words import names_text

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator


def inspect(model: options.ModelFile, as_json: options.AsJson = False) -> None:
    """Show what a model file holds."""
    from widemargin.inference.anatomy import by_target
    from widemargin.report.description import describe
    from widemargin.storage.model_file import load

    models = by_target(load(model))
    if as_json:
        facts = {name: describe(each) for name, each in models.items()}
        printing.print_json(facts.get(None, {"targets": facts}))
        return
    for place, each in enumerate(models.values()):
        print(end="\n" * bool(place))
        _print(each)


def _print(fitted: "BaseEstimator") -> None:
    from widemargin.report.description import describe, notable_parameters

    facts = describe(fitted)
    parameters = parameters_text(notable_parameters(fitted))
    lines = [("Model", f"{facts['model']}, {parameters}" if parameters else facts["model"])]
    if facts.get("task") == "detect":
        printing.print_facts([*lines, *detector_facts(facts), *solution_facts(facts)])
        return
    if facts.get("task") == "segment":
        from widemargin.report.segmentation import model_facts

        printing.print_facts(
            [*lines, ("Classes", classes_text(facts["classes"])), *model_facts(fitted)]
        )
        return
    if facts["target"] is not None:
        lines.append(("Target", names_text([facts["target"]])))
    if columns := facts["columns"]:
        for role in dict.fromkeys(columns.values()):
            names = [name for name, own in columns.items() if own == role]
            lines.append((role.capitalize(), names_text(names, most=40)))
    elif facts["features"]:
        lines.append(("Features", f"{facts['features']} of images, {facts['n_features']:,} values"))
    elif facts["n_features"] is not None:
        base = facts["index_base"]
        numbering = "" if base is None else f", numbered from {base}"
        lines.append(("Features", f"{facts['n_features']:,}{numbering}"))
    if facts["scale"] == "none" and facts["steps"] and not (columns or facts["features"]):
        lines.append(("Steps", ", ".join([*facts["steps"], facts["model"]])))
    else:
        lines.append(("Scaling", facts["scale"]))
    if facts["classes"]:
        lines.append(("Classes", classes_text(facts["classes"])))
    printing.print_facts([*lines, *solution_facts(facts)])
