"""`widemargin inspect`."""

from widemargin.cli import options, printing


def inspect(model: options.ModelFile, as_json: options.AsJson = False) -> None:
    """Show what a model file holds."""
    from widemargin.auto.description import describe, notable_parameters
    from widemargin.storage.model_file import load

    fitted = load(model)
    facts = describe(fitted)
    if as_json:
        printing.print_json(facts)
        return
    parameters = printing.parameters_text(notable_parameters(fitted))
    lines = [("Model", f"{facts['model']}, {parameters}" if parameters else facts["model"])]
    if facts["n_features"] is not None:
        base = facts["index_base"]
        numbering = "" if base is None else f", numbered from {base}"
        lines.append(("Features", f"{facts['n_features']:,}{numbering}"))
    if facts["scale"] == "none" and facts["steps"]:
        lines.append(("Steps", ", ".join([*facts["steps"], facts["model"]])))
    else:
        lines.append(("Scaling", facts["scale"]))
    if facts["classes"]:
        lines.append(("Classes", printing.classes_text(facts["classes"])))
    printing.print_facts([*lines, *printing.solution_facts(facts)])
