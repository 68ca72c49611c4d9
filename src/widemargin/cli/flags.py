"""The library names an option as Python spells it, in backticks. Here that becomes its flag."""

import re

_FLAGS = {
    "AutoClassifier": "--task classify",
    "AutoRegressor": "--task regress",
    "predict_proba": "predict --proba",
    "params": "--param",
    "types": "--type",
    **{
        name: "--" + name.replace("_", "-")
        for names in (
            "task target ignore weight group time_order unlabelled allow_unknown cv model scale",
            "features device metric probability costs time_limit memory to single",
            "recall precision positive threshold",
        )
        for name in names.split()
    },
}
_OPTION = re.compile(rf"`({'|'.join(_FLAGS)})(?:=([^`]*))?`")
_ENTRY = re.compile(r'\{"(\w+)": (.*)\}')


def with_flags(text: str) -> str:
    """`scale="none"` becomes --scale none, and `params={"C": 2}` becomes --param C=2."""
    return _OPTION.sub(_flag, text)


def _flag(match: re.Match[str]) -> str:
    flag, value = _FLAGS[match[1]], match[2]
    if value in (None, "True"):
        return flag
    value = _ENTRY.sub(r"\1=\2", value).replace('"', "") or "''"
    return f"{flag}{'=' if value.startswith('-') else ' '}{value}"
