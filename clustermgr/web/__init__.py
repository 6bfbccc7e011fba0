"""Helpers for any page or endpoint: long polls, paging, errors and static files. No app."""
