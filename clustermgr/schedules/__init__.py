"""Submitting the same jobs again and again, at the times of a cron expression.

keeping     making, pausing and removing schedules
firing      the chore that submits those that are due
"""
