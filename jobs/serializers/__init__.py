"""The shapes of /api/v1/'s answers about jobs, and of what it is asked."""
