"""Other systems' files, translated on the submitter's machine."""
