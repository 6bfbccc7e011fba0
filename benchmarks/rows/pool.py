"""A sweep with files on an HTCondor pool: through clustermgr, and given to the pool directly."""

from benchmarks import peers
from benchmarks.figures import Figure, seconds
from tests.live import Clusters

SCRIPT = '#!/bin/sh\nsleep "$2"; rev "in.$1" > "result.$1"; echo "$1"; [ $(($1 % 10)) != 7 ]\n'
SUBMIT_FILE = """
executable = job.sh
arguments = $(Process) {seconds}
transfer_input_files = in.$(Process)
should_transfer_files = YES
output = out.$(Process)
request_memory = 100
log = sweep.log
queue {jobs}
"""


def lay_out(folder, jobs, job_seconds):
    folder.mkdir()
    folder.chmod(0o777)
    (folder / "job.sh").write_text(SCRIPT)
    (folder / "job.sh").chmod(0o755)
    (folder / "job.sub").write_text(SUBMIT_FILE.format(jobs=jobs, seconds=job_seconds))
    for number in range(jobs):
        (folder / f"in.{number}").write_text(f"input {number}\n")
    return folder


def measure(scale):
    jobs = int(200 * scale)
    with peers.htcondor() as pool, Clusters() as start:
        if not pool:
            return
        cluster = start("--no-agent")
        cluster.add_agent("--htcondor", env=pool.env)
        cluster.run("nodes", "label", "--none", "node1")
        for job_seconds, target in ((1, 1.25), (0, None)):
            theirs = lay_out(pool.work / f"direct{job_seconds}", jobs, job_seconds)
            directly = f"cd {theirs}; condor_submit job.sub; condor_wait sweep.log"
            direct = float(pool.shell(peers.timed(directly)))
            ours = lay_out(start.folder / f"through{job_seconds}", jobs, job_seconds)
            through = seconds(
                lambda cwd=ours: cluster.run("submit", "--wait", "job.sub", cwd=cwd, check=False)
            )
            assert len(list(ours.glob("result.*"))) == len(list(theirs.glob("result.*"))) == jobs
            pool.shell("condor_vacate -all")  # or its idle claims would hold up the next direct run
            work = f"{jobs} jobs of {job_seconds} s with files, on an HTCondor pool"
            yield Figure(work, through, "s", "directly", direct, at_most=target)
