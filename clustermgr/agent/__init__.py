"""The node side.

protocol    what to send to the server and what a reply means, free of I/O and clocks
service     the loop that carries it over HTTP and hands its orders to an executor
executor    the interface that those orders go through
files/      inputs, scratch folders and results, for every executor
local/      the executor for this machine: specs to tasks, facts and health
keeper/     the detached process that runs those tasks, and outlives the agent
htcondor/   the executor for a pool, which knows nothing of the two above
"""
