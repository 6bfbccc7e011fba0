"""How a batch job is kept. Its id is its job cluster's, and the rest is in ordinary fields."""

from clustermgr.core.briefs import ARRAY_INDEX

APPLICATION_TYPE = "SLURM"
# An array has these two sweep variables. The first holds each job's own array index.
TASK, ID_SUFFIX = ARRAY_INDEX, "_id_suffix"
# Among the spec's attributes, as ClassAd values, and only if they were given.
COMMENT, ACCOUNT, TASKS, CPUS_PER_TASK = "Comment", "Account", "Tasks", "CpusPerTask"
# The patterns of --output and --error, where the spec's own fields cannot hold them.
OUTPUT, ERROR = "StdOut", "StdErr"

# Scripts take SLURM_JOB_ID for a number that no other job has. That of an array's job is the job
# cluster's id, followed by the job's number there in so many digits.
SUFFIX_DIGITS = 9


def id_suffix(index: int) -> str:
    return f"{index:0{SUFFIX_DIGITS}}"


def split_job_id(number: int) -> tuple[int, int | None]:
    """The job cluster, and the job's number if it names one job of an array."""
    cluster, index = divmod(number, 10**SUFFIX_DIGITS)
    return (cluster, index) if cluster else (number, None)
