"""The Python client and the submit-file language. Nothing here imports Django."""
