"""How the rows were split, and why, for people."""

from widemargin.runtime.words import counted, names_text
from widemargin.train.plans.splitting import Alternative, SplitPlan


def split_text(plan: SplitPlan) -> str:
    rules = [
        *([f"grouped by {names_text(plan.groups)}"] if plan.groups else []),
        *([f"forward in {names_text([plan.time])}"] if plan.time else []),
    ]
    return ", ".join(
        [*(rules or ["shuffled"]), *["with copies kept together"] * bool(plan.repeats)]
    )


def found_facts(plan: SplitPlan, unit: str) -> list[tuple[str, str]]:
    """What the user did not ask for, and how to turn it off."""
    facts = []
    if plan.repeats:
        copies = counted(plan.repeats, f"{unit} repeats", f"{unit}s repeat")
        text = f"{copies} another, and no fold is tested on a copy of what it learned"
        facts.append(("Copies", f'{text} (`group="none"` turns this off)'))
    if groups := [name for name in plan.groups if name in plan.found]:
        text = f"values of {names_text(groups)} recur, so their rows share a fold, and the score is"
        facts.append(("Groups", f'{text} for new ones (`group="none"` turns this off)'))
    if plan.time and plan.time in plan.found:
        text = f"the rows come in the order of {names_text([plan.time])}, so each fold is tested"
        facts.append(("Time", f'{text} on later rows (`time_order="none"` turns this off)'))
    return facts


def meanings(alternative: Alternative) -> tuple[str, str]:
    """The new data that the usual score is for, and that which the alternative's is for."""
    if alternative.column is None:
        return "features that some row here has", "features that no row here has"
    name = names_text([alternative.column])
    if alternative.is_time:
        return f"a {name} among those here", f"a later {name} (`time_order` tunes for that)"
    return f"a known {name}", f"a new {name} (`group` tunes for that)"
