"""Breaks a real cluster while it works, then checks its promises: `python -m benchmarks.faults`.

isolation   the namespaces that keep a run apart from the rest of the machine
lab         the cluster: `up`, a standby scheduler, and agents behind cables that can be pulled
workload    the jobs, each of which is job.sh and writes down what it does
faults      what is broken, and how its repair is awaited
run         one run, and its report
checks      the promises
"""
