"""The options by which `squeue`, `sacct` and `scancel` narrow a list of jobs."""

from collections.abc import Callable, Mapping

from clustermgr.core.briefs import Part
from clustermgr.dialects.slurm import hostlists, stored
from clustermgr.dialects.slurm.arguments import items
from clustermgr.dialects.slurm.queries.job_fields import QOS
from clustermgr.dialects.slurm.records import Job

_FITS: dict[str, Callable[[Job, set[str]], object]] = {
    "partition": lambda job, names: job.of.is_in(names),
    "nodelist": lambda job, names: names.intersection(job.nodes or ()),
    "account": lambda job, names: job.of.attribute(stored.ACCOUNT) in names,
    "licenses": lambda job, names: names.intersection(job.of.given("uses") or ()),
    "qos": lambda _, names: QOS in names,
    "reservation": lambda *_: False,
    "wckey": lambda *_: False,
}
_PARTS: dict[str, Part] = {"nodelist": "attempts", "account": "specs", "licenses": "specs"}


def parts_for(options: Mapping[str, str]) -> set[Part]:
    return {part for name, part in _PARTS.items() if name in options}


def apply(jobs: list[Job], options: Mapping[str, str]) -> list[Job]:
    for option in _FITS.keys() & options.keys():
        names = set((hostlists.expand if option == "nodelist" else items)(options[option]))
        jobs = [job for job in jobs if _FITS[option](job, names)]
    return jobs
