"""Runs a cluster on this machine: its state folder, its PostgreSQL and its processes."""
