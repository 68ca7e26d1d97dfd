"""Shorthand for declarations."""

IDENTIFIER = "an identifier"
RESTATES_LABEL = "restates the label"


def names(listed: str) -> tuple[str, ...]:
    """Names from a comma-separated text."""
    return tuple(name.strip() for name in listed.split(","))


def because(reason: str, listed: str) -> dict[str, str]:
    return dict.fromkeys(names(listed), reason)
