"""Only `jobs.lifecycle` changes these rows' states, under the job cluster's row lock."""

from jobs.models.applications import Application
from jobs.models.attempts import Attempt, Container, GpuLease, Stop
from jobs.models.clusters import Dependency, JobCluster, JobGroup
from jobs.models.records import Event, OutputChunk, Result, StoredFile, Usage

__all__ = [
    "Application",
    "Attempt",
    "Container",
    "Dependency",
    "Event",
    "GpuLease",
    "JobCluster",
    "JobGroup",
    "OutputChunk",
    "Result",
    "Stop",
    "StoredFile",
    "Usage",
]
