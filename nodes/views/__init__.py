"""The pages about nodes and their labels."""
