"""Queues, admission, the policies, the loop that applies them, and the agent endpoint."""
