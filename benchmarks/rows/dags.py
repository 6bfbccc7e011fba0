"""DAGs of the shortest possible nodes, here and under DAGMan; and reading a very large one."""

from benchmarks import peers
from benchmarks.figures import Figure, median_seconds, seconds
from clustermgr.dialects.dag import reader
from tests.live import Clusters

SUBMIT_FILE = "executable = /bin/true\nshould_transfer_files = NO\nqueue\n"
UNDER_DAGMAN = (
    "export _CONDOR_DAGMAN_USE_STRICT=0 _CONDOR_DAGMAN_USER_LOG_SCAN_INTERVAL=1; "
    "condor_submit_dag flow.dag; condor_wait flow.dag.dagman.log; "
    "grep 'EXITING WITH STATUS 0' flow.dag.dagman.out"
)


def lay_out(folder, nodes, chained):
    folder.mkdir()
    folder.chmod(0o777)
    lines = [f"JOB n{number} job.sub" for number in range(nodes)]
    if chained:
        lines += (f"PARENT n{number} CHILD n{number + 1}" for number in range(nodes - 1))
    (folder / "flow.dag").write_text("\n".join(lines) + "\n")
    (folder / "job.sub").write_text(SUBMIT_FILE)
    return folder


def measure(scale):
    with peers.htcondor() as pool, Clusters() as start:
        cluster = start("--cpus=8", "--memory=16G")
        for shape, nodes in (("wide", int(1000 * scale)), ("chain", int(100 * scale))):
            ours, theirs = lay_out(start.folder / shape, nodes, shape == "chain"), None
            taken = seconds(lambda cwd=ours: cluster.run("submit", "--wait", "flow.dag", cwd=cwd))
            if pool:
                folder = lay_out(pool.work / shape, nodes, shape == "chain")
                theirs = nodes / float(pool.shell(peers.timed(f"cd {folder}; {UNDER_DAGMAN}")))
            work = f"A DAG of {nodes:,} /bin/true, {shape}"
            yield Figure(work, nodes / taken, "/s", "DAGMan", theirs, at_least=10)

        small = int(10_000 * scale)
        folders = [lay_out(start.folder / str(size), size, True) for size in (small, 10 * small)]
        tenth, whole = (
            median_seconds(lambda folder=folder: reader.read("flow.dag", str(folder)), 3)
            for folder in folders
        )
        work = f"Read and check a DAG of {10 * small:,} nodes"
        yield Figure(work, whole, "s", f"{small:,} nodes", tenth, at_most=12)
