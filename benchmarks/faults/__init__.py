"""Breaks a real cluster while it works, then checks its promises: `python -m benchmarks.faults`.

parts           a long run as seeded parts, and their tally
isolation       the namespaces that keep a part apart from the rest of the machine
machines        programs, small disks, clocks that can be stepped, and nodes on cables
lab             the cluster: `up` with two servers, a standby scheduler, three agents, a webhook
workload        the jobs, each of which is job.sh and writes down what it does
commands        those that come by a shell, a DAG, an Executor or sbatch
faults          what is broken, and how its repair is awaited
run             one part, and its report
evidence        what the database, the jobs and the commands say happened
checks          the promises about every job
feature_checks  those about caps, checkpoints, DAGs, schedules, messages and commands
sabotage        bugs put into a copy of the product, which the checks must find
"""
