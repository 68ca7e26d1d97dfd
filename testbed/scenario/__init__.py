"""From YAML to a validated, frozen Scenario, and on to the list of runs."""
