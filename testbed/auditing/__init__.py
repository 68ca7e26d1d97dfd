"""Search for each defense's worst case: what to try, how to measure it, and what was found."""

BUDGET = 100  # attacked runs for each defense, by default
