"""A command and `run`'s options, made into a submission."""
