"""The bundled scenarios. `testbed run NAME` finds the YAML files beside this one."""
