"""Slurm's commands, translated to our API. A module named for a command has its `main`.

commands    running one by name, and writing them all into a folder
arguments   reading options as Slurm's commands do
stored      how a batch job's ids and extras are kept
"""
