"""What squeue, sacct, sinfo, scancel, scontrol and sacctmgr are made of.

layouts       format strings, and the tables that they give
job_fields    what can be printed of a job; `sacct_fields` has sacct's
narrowing     the options that choose among jobs
partitions    nodes, queues and labels in Slurm's words
showing       `scontrol show`
changing      scontrol's other commands
acting        asking the server to change jobs
"""
