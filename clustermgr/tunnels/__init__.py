"""Shells, commands and ports inside running jobs: who may enter, and how two WebSockets meet.

entering  whether a caller may open a tunnel, and the record that they did
relay     where the two ends meet, in a server's event loop
"""
