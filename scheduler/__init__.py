"""Queues, admission, the policies, and the pass that applies them."""
