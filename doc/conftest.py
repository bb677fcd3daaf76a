"""Lets ``pytest --doctest-glob="*.rst" doc`` run the code in the manual."""

# A build leaves copies of the examples here, and collecting them would run them.
collect_ignore = ["_build", "_templates", "auto_examples", "conf.py", "generated"]
