"""The scalings and image descriptors that have a name. The command line's help reads this file."""

from widemargin.runtime.errors import InputError

SCALINGS = ("none", "standard", "minmax", "maxabs")
BACKBONE = "backbone"
FEATURES = ("pixels", "color", "hog", "bow", "fisher", BACKBONE)


def feature_names(features: object) -> list[str]:
    """The parts of a value such as "hog+pixels", or none for "auto"."""
    if features == "auto":
        return []
    names = [name.strip() for name in str(features).split("+")]
    for name in names:
        if name not in FEATURES and not (name.startswith(f"{BACKBONE}:") and name[-1] != ":"):
            raise InputError(
                f"`features` must be auto, or any of {', '.join(FEATURES)}:NAME, joined by +, as "
                f"in hog+pixels; got {features!r}."
            )
    return list(dict.fromkeys(names))
