"""HTCondor's submit-file language. `expansion.expand` is the way in."""
