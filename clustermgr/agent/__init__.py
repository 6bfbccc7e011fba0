"""The node side.

protocol    what to send to the server and what a reply means, free of I/O and clocks
service     the loop that carries it over HTTP and hands its orders to an executor
local/      the executor for this machine: specs to tasks, files, facts and health
keeper/     the detached process that runs those tasks, and outlives the agent
"""
