"""Runs containers as jobs of an existing HTCondor pool, which joins the cluster as one node.

executor     the loop that makes the pool's queue match the node's containers
node         the pool's size and health
pool         every call to HTCondor's bindings
sandbox      a container's folder here: its record, its inputs, and what came back
scripts      the two shell scripts that run around it on the pool's machine
description  its submit description
job_ads      what the pool's job ad says of it
"""
