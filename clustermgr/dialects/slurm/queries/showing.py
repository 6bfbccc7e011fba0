"""The records that `scontrol show` prints."""

import time
from collections.abc import Iterator
from urllib.parse import urlsplit

from clustermgr.client.connection import Connection
from clustermgr.core.errors import Unreachable
from clustermgr.core.specs import DEFAULT_SPEC, MAX_JOBS
from clustermgr.dialects.slurm import commands, hostlists, ids, records, times
from clustermgr.dialects.slurm.commands import Failure
from clustermgr.dialects.slurm.queries import job_fields, partitions
from clustermgr.dialects.slurm.queries.layouts import memory
from clustermgr.dialects.slurm.queries.partitions import Node, Partition
from clustermgr.dialects.slurm.records import Job

# The names are those of `squeue -O`, and those that `_job` adds.
_JOB = """\
JobId={jobid}{array} JobName={name}
UserId={username}(N/A) GroupId={groupname}(N/A) MCS_label=N/A
Priority={prioritylong} Nice={nice} Account={account} QOS={qos}
JobState={state} Reason={reason} Dependency={dependency}
Requeue={requeue} Restarts={restartcnt} BatchFlag=1 Reboot=0 ExitCode={exit[0]}:{exit[1]}
RunTime={run} TimeLimit={limit} TimeMin=N/A
SubmitTime={submittime} EligibleTime={eligible}
StartTime={start} EndTime={end} Deadline=N/A
Partition={partition}
ReqNodeList={required} ExcNodeList=(null)
NodeList={nodelist}{batch_host}
NumNodes={numnodes} NumCPUs={numcpus} NumTasks={numtasks} CPUs/Task={cpus-per-task} \
ReqB:S:C:T=0:0:*:*
TRES={tres}
MinCPUsNode={mincpus} MinMemoryNode={minmemory} MinTmpDiskNode=0
OverSubscribe=OK Contiguous=0 Licenses={licenses} Network=(null)
Command={command}
WorkDir={workdir}{note}
StdErr={stderr}
StdIn={stdin}
StdOut={stdout}{gpus}"""


def show(entity: str, name: str, *, in_one_line: bool) -> None:
    """`entity` is the first letter of job, node, partition or configuration."""
    connection = Connection.configured()
    if entity == "c":
        print(_configuration(connection))
        return
    found = {"j": _jobs, "n": _nodes, "p": _partitions}[entity](connection, name)
    for record in found:
        print(record.replace("\n", " ") if in_one_line else record.replace("\n", "\n   ") + "\n")


def ping() -> int:
    connection = Connection.configured()
    try:
        print(_controller(connection))
    except Unreachable:
        print(f"Slurmctld(primary) at {urlsplit(connection.url).hostname} is DOWN")
        return 1
    return 0


def _controller(connection: Connection) -> str:
    connection.get("users/me/")
    return f"Slurmctld(primary) at {urlsplit(connection.url).hostname} is UP"


def _jobs(connection: Connection, text: str) -> Iterator[str]:
    try:
        named = ids.parse(text)
    except ids.InvalidId:
        raise Failure("scontrol_print_job error: Invalid job id specified") from None
    since = 0 if named else time.time() - records.MIN_JOB_AGE
    jobs = records.read(connection, named, since=since, parts=("attempts", "specs"))
    if not jobs and named:
        raise Failure("slurm_load_jobs error: Invalid job id specified")
    if not jobs:
        print("No jobs in the system")
    return map(_job, jobs)


class _Values(dict[str, object]):
    job: Job

    def __missing__(self, name: str) -> object:
        return job_fields.BY_NAME[name].value(self.job)


def _job(job: Job) -> str:
    group, limit = job.of, job.of.time_limit_seconds
    throttle = f" ArrayTaskThrottle={group.max_running}" * bool(group.max_running)
    values = _Values(
        array=f" ArrayJobId={group.cluster} ArrayTaskId={job.tasks}{throttle}" * group.is_array,
        exit=job.exit,
        run=times.long(job.run_seconds),
        limit=times.long(limit) if limit else "UNLIMITED",
        eligible=times.moment(job.eligible),
        start=times.moment(job.start),
        end=times.moment(job.end),
        required=group.given("host") or "(null)",
        batch_host=f"\nBatchHost={job.nodes[0]}" if job.nodes else "",
    )
    values.job = job
    values["note"] = f"\nComment={values['comment']} " * (values["comment"] != "(null)")
    values["gpus"] = f"\nTresPerNode={values['gres']}" * bool(group.gpus)
    return _JOB.format_map(values)


def _nodes(connection: Connection, text: str) -> Iterator[str]:
    nodes = {node.name: node for node in partitions.read_nodes(connection)}
    held_by: dict[str, list[str]] = {name: [] for name in nodes}
    for partition in partitions.read(connection, list(nodes.values())):
        for node in partition.nodes:
            held_by[node.name].append(partition.name)
    for name in hostlists.expand(text) or nodes:
        if name not in nodes:
            raise Failure(f"Node {name} not found")
        yield _node(nodes[name], held_by[name])


def _node(node: Node, held_by: list[str]) -> str:
    row, attributes = node.row, node.row["attributes"] or {}
    load = "N/A" if row["cpus_used"] is None else f"{row['cpus_used']:.2f}"
    free = "N/A" if node.free_mib is None else node.free_mib
    booked = _tres(row["booked_cpus"], row["booked_memory_mib"], row["booked_gpus"])
    since = times.moment(node.reason_at)
    reason = f"\nReason={node.reason} [{node.reason_by}@{since}]" * bool(node.reason)
    return f"""\
NodeName={node.name} Arch={str(attributes.get("Arch", "N/A")).lower()} CoresPerSocket=1 \n\
CPUAlloc={row["booked_cpus"]} CPUEfctv={row["cpus"]} CPUTot={row["cpus"]} CPULoad={load}
AvailableFeatures={node.features}
ActiveFeatures={node.features}
Gres={node.gres}
NodeAddr={row["address"] or node.name} NodeHostName={node.name} Version={commands.SLURM_VERSION}
RealMemory={row["memory_mib"]} AllocMem={row["booked_memory_mib"]} FreeMem={free} \
Sockets={row["cpus"]} Boards=1
State={"+".join([node.base_state, *node.flags]).upper()} ThreadsPerCore=1 TmpDisk=0 Weight=1 \
Owner=N/A MCS_label=N/A
Partitions={",".join(held_by)} \n\
CfgTRES={_tres(row["cpus"], row["memory_mib"], row["gpus"], billing=row["cpus"])}
AllocTRES={booked if row["booked_cpus"] else ""}{reason}"""


def _tres(cpus: int, mib: int, gpus: int, **more: int) -> str:
    amounts = {"cpu": cpus, "mem": memory(mib), **more, **({"gres/gpu": gpus} if gpus else {})}
    return job_fields.pairs(amounts)


def _partitions(connection: Connection, name: str) -> Iterator[str]:
    found = partitions.read(connection, partitions.read_nodes(connection))
    if not (found := [each for each in found if name in ("", each.name)]):
        raise Failure(f"Partition {name} not found")
    return map(_partition, found)


def _partition(partition: Partition) -> str:
    queue, nodes = partition.queue, partition.nodes
    cpus, mib, gpus = (sum(n.row[name] for n in nodes) for name in ("cpus", "memory_mib", "gpus"))
    usual, longest = queue["default_time_seconds"], queue["max_time_seconds"]
    return f"""\
PartitionName={partition.name}
AllocNodes=ALL Default={"YES" if partition.is_default else "NO"} QoS=N/A
DefaultTime={times.long(usual) if usual else "NONE"} DisableRootJobs=NO ExclusiveUser=NO \
GraceTime=0 Hidden=NO
MaxNodes=UNLIMITED MaxTime={times.long(longest) if longest else "UNLIMITED"} MinNodes=0 LLN=NO \
MaxCPUsPerNode=UNLIMITED
Nodes={hostlists.compress(node.name for node in nodes) or "(null)"}
PriorityJobFactor=1 PriorityTier=1 RootOnly=NO ReqResv=NO OverSubscribe=NO
State={partition.state.upper()} TotalCPUs={cpus} TotalNodes={len(nodes)} SelectTypeParameters=NONE
DefMemPerNode={queue["default_memory_mib"]} MaxMemPerNode=UNLIMITED
TRES={_tres(cpus, mib, gpus, node=len(nodes), billing=cpus)}"""


def _configuration(connection: Connection) -> str:
    settings = {
        "AccountingStorageType": "accounting_storage/slurmdbd",
        "ClusterName": job_fields.CLUSTER,
        "GresTypes": "gpu",
        "JobRequeue": 1,
        "KillWait": f"{DEFAULT_SPEC.grace_seconds} sec",
        "MaxArraySize": MAX_JOBS,
        "MinJobAge": f"{records.MIN_JOB_AGE} sec",
        "MpiDefault": "none",
        "PreemptMode": "REQUEUE",
        "SchedulerType": "sched/backfill",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU_MEMORY",
        "SlurmctldHost[0]": urlsplit(connection.url).hostname,
        "SLURM_VERSION": commands.SLURM_VERSION,
    }
    lines = "".join(f"{name:23} = {value}\n" for name, value in settings.items())
    return (
        f"Configuration data as of {times.moment(time.time())}\n{lines}\n{_controller(connection)}"
    )
