"""Keeps pytest to the pages of the manual, whose code it runs."""

# A build leaves copies of the examples here, and collecting them would run them.
collect_ignore = ["_build", "_templates", "auto_examples", "conf.py", "generated"]
