"""One module per row of docs/performance.md, each with `measure(scale)`."""
