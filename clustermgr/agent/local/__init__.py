"""The executor that runs containers as processes on this machine."""
