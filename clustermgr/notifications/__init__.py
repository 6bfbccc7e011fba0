"""Telling people by mail or chat.

services    which addresses are allowed, and sending one text to one of them
addresses   a user's own addresses, and what they want to hear by default
outbox      storing a message, in the transaction that causes it
sending     the chore that empties the outbox
"""
