"""Job steps: the tasks that one srun starts in the containers of a running job.

allocation  a running job's nodes and size
holding     a job that only keeps room, for salloc and for srun outside a job
nodes       a job's list of hosts, and what its further nodes do meanwhile
layout      which task runs where
slots       sharing a job's CPUs and GPUs between the steps that run at once
launch      each task's command and variables
tasks       a task on this node, and one behind a tunnel
holder      keeps a task on another node alive while its tunnel is cut
streams     where tasks' input comes from, and their output goes
running     a step from start to exit status
signals     hearing signals, and who sent them
"""
