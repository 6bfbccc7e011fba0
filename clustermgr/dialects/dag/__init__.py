"""DAGMan's files.

`reader` makes a `graph` of one at submit. A `runner` on the submitter's machine then takes it
through its `flow`, as DAGMan would, and keeps its memory on the server.
"""
