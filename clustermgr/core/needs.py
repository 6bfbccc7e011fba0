"""The part of a job's spec that decides where it can run. Jobs with equal needs form a group."""

from msgspec import Struct, structs

from clustermgr.core.abilities import required_by
from clustermgr.core.sharing import Origin
from clustermgr.core.specs import DEFAULT_SPEC, JobSpec, Transfer

# A job takes these from its group, not from its own row, so that an edit only repoints it.
GROUP_FIELDS = (
    *("cpus", "memory_mib", "gpus", "gpu_memory_mib", "disk_mib", "nodes"),
    *("gpu_share_mib", "gpu_model"),
    *("time_limit_seconds", "label", "host", "requirements", "rank", "idle_seconds"),
)


class Needs(Struct, frozen=True, kw_only=True, omit_defaults=True):
    cpus: int = DEFAULT_SPEC.cpus
    memory_mib: int | None = None  # as asked; the group holds what is booked
    gpus: int = DEFAULT_SPEC.gpus
    gpu_memory_mib: int | None = None
    gpu_share_mib: int | None = None
    gpu_model: str | None = None
    disk_mib: int | None = None
    nodes: int = DEFAULT_SPEC.nodes
    time_limit_seconds: int | None = None
    label: str | None = None
    host: str | None = None
    requirements: str | None = None
    rank: str | None = None
    attributes: tuple[tuple[str, str], ...] = ()  # for the two expressions to refer to
    requeue: bool = DEFAULT_SPEC.requeue  # if not, it is never preempted either
    preemptible: bool = False
    uses: tuple[tuple[str, int], ...] = ()
    image: bool = False
    interactive: bool = False
    idle_seconds: int | None = None
    folder: str | None = None  # set only if the node must share it
    origin: Origin | None = None
    abilities: tuple[str, ...] = ()  # that the node's agent must have
    failed_on: tuple[int, ...] = ()  # the nodes of its last failed attempts; it prefers others

    def applied_to(self, spec: JobSpec) -> JobSpec:
        return structs.replace(spec, **{name: getattr(self, name) for name in GROUP_FIELDS})


def needs_of(spec: JobSpec) -> Needs:
    in_folder = spec.transfer is Transfer.NEVER
    has_expressions = spec.requirements or spec.rank
    return Needs(
        **{name: getattr(spec, name) for name in GROUP_FIELDS},
        attributes=tuple(sorted(spec.attributes.items())) if has_expressions else (),
        requeue=spec.requeue,
        interactive=spec.interactive,
        preemptible=spec.preemptible,
        uses=tuple(sorted((name.lower(), count) for name, count in spec.uses.items())),
        image=spec.image is not None,
        folder=spec.folder if in_folder else None,
        origin=spec.origin if in_folder else None,
        abilities=required_by(spec),
    )
