"""Python functions as jobs. Calls and their results travel as files."""
