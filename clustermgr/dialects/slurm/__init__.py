"""Slurm's commands, translated to our API. A module named for a command has its `main`.

commands    running one by name, and writing them all into a folder
arguments   reading options as Slurm's commands do
stored      how a batch job's ids and extras are kept
records     reading jobs, with Slurm's states and reasons
hostlists, ids, times    Slurm's notations
submitting  from options and a script to a submission
steps       srun's tasks
queries     listing and changing jobs and nodes
"""
