"""The viewsets of /api/v1/ about jobs."""
