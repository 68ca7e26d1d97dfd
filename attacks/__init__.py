"""The built-in attacks. They are plugins like anyone's: importing one registers it."""

from . import backdoors, byzantine, evasion, false_reports, label_flip, rare_class, shirking

__all__ = [
    "backdoors",
    "byzantine",
    "evasion",
    "false_reports",
    "label_flip",
    "rare_class",
    "shirking",
]
