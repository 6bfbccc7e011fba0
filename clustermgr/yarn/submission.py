"""From YARN's application-submission-context to a submission of one job."""

import re
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from clustermgr.core.errors import BadInput
from clustermgr.core.placeholders import literal
from clustermgr.core.specs import MAX_MIB, Submission
from clustermgr.yarn.parsers import each, read

MAX_TAGS = 10
MAX_TAG_LENGTH = 100
GPU = "yarn.io/gpu"
# Only the node knows the job's folder, so its shell puts that in for <LOG_DIR>.
_LAUNCHER = (
    'export CONTAINER_ID="$CLUSTERMGR_CONTAINER_ID" LOG_DIRS="$PWD"; printf -v logs %q "$PWD"; '
    'eval "${1//<LOG_DIR>/"$logs"}"'
)
_VARIABLE = re.compile(r"\{\{(\w+)\}\}")
_LOG_FILE = re.compile(r"<LOG_DIR>/[\w.-]*")
_TO_LOG_FILE = re.compile(
    r"(?<![^\s;|(])(?:1?>>? ?<LOG_DIR>/[\w.-]*stdout|(2)>>? ?<LOG_DIR>/[\w.-]*stderr)(?![\w./-])"
)


class ResourceInformation(Struct):
    name: str
    value: Annotated[int, Meta(ge=0, le=MAX_MIB)] = 0


class ResourceInformations(Struct, rename="camel"):
    resource_information: ResourceInformation | list[ResourceInformation] | None = None


class Resource(Struct, rename="camel"):
    memory: Annotated[int, Meta(ge=0, le=MAX_MIB)] = 0
    v_cores: Annotated[int, Meta(ge=0, le=100_000)] = 0
    resource_informations: ResourceInformations | None = None

    def gpus(self) -> int | None:
        stated = (self.resource_informations or ResourceInformations()).resource_information
        amounts = {information.name: information.value for information in each(stated)}
        for name in amounts.keys() - {"memory-mb", "vcores", GPU}:
            if amounts[name]:
                raise BadInput(
                    f'There is no resource "{name}". There are memory, vCores and {GPU}.'
                )
        return amounts.get(GPU)


class Variable(Struct):
    key: str
    value: str | int | float = ""


class Environment(Struct):
    entry: Variable | list[Variable] | None = None


class LocalResource(Struct):
    resource: str
    type: str = "FILE"


class NamedResource(Struct):
    key: str
    value: LocalResource


class LocalResources(Struct):
    entry: NamedResource | list[NamedResource] | None = None


class Commands(Struct):
    command: str | list[str]


class ContainerSpec(Struct, rename="kebab"):
    commands: Commands
    environment: Environment | None = None
    local_resources: LocalResources | None = None
    service_data: Any = None
    credentials: Any = None
    application_acls: Any = None


class Tags(Struct):
    tag: str | list[str] | None = None


class Context(Struct, rename="kebab"):
    am_container_spec: ContainerSpec
    application_name: str | None = None
    application_type: str | None = None
    application_tags: Tags | None = None
    queue: str | None = None
    priority: int | None = None
    resource: Resource | None = None
    max_app_attempts: int | None = None
    app_node_label_expression: str | None = None
    am_container_node_label_expression: str | None = None
    attempt_failures_validity_interval: int | None = None
    unmanaged: bool | None = field(default=None, name="unmanaged-AM")
    keep_containers_across_application_attempts: bool | None = None
    log_aggregation_context: Any = None
    reservation_id: Any = None


def submission_of(data: Any) -> Submission:
    context = read(data, Context)
    _refuse_what_is_not_honoured(context)
    spec, resource = context.am_container_spec, context.resource or Resource()
    env, exports = _environment(spec.environment or Environment())
    command = " ".join(each(spec.commands.command))
    if not command.strip():
        raise BadInput("am-container-spec.commands is empty.")
    script = "\n".join([*exports, _expanded(_with_output_kept(command))])
    label = context.am_container_node_label_expression or context.app_node_label_expression
    fields = {
        "name": (context.application_name or "")[:255],
        "application_type": (context.application_type or "YARN")[:20],
        "tags": _tags(context.application_tags or Tags()),
        "command": ["/bin/bash", "-c", literal(_LAUNCHER), "bash", literal(script)],
        "env": env,
        "inputs": [
            _input(entry) for entry in each((spec.local_resources or LocalResources()).entry)
        ],
        "cpus": resource.v_cores or 1,
        "memory_mib": resource.memory or None,
        "gpus": resource.gpus() or 0,
        # To YARN's placement rules, "default" means that no queue was named.
        "queue": None if context.queue in ("", "default") else context.queue,
        "priority": context.priority,
        "label": (label or "").strip() or None,
        "retries": max(0, (context.max_app_attempts or 1) - 1),
    }
    return read(fields, Submission)


def _refuse_what_is_not_honoured(context: Context) -> None:
    spec = context.am_container_spec
    members = {
        "unmanaged-AM": context.unmanaged,
        "keep-containers-across-application-attempts": (
            context.keep_containers_across_application_attempts
        ),
        "attempt-failures-validity-interval": (context.attempt_failures_validity_interval or 0) > 0,
        "log-aggregation-context": context.log_aggregation_context,
        "reservation-id": context.reservation_id,
        "service-data": spec.service_data,
        "credentials": spec.credentials,
        "application-acls": spec.application_acls,
    }
    if stated := [name for name, value in members.items() if _says_something(value)]:
        raise BadInput(f"clustermgr cannot honour {', '.join(stated)}. Leave that out.")


def _says_something(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_says_something, value.values() if isinstance(value, dict) else value))
    return bool(value)


def _expanded(text: str) -> str:
    return _VARIABLE.sub(r"${\1}", text).replace("<CPS>", ":")


def _with_output_kept(command: str) -> str:
    """Leave `1><LOG_DIR>/stdout` and its like going to the job's own output, where `logs` looks."""
    read_elsewhere = set(_LOG_FILE.findall(_TO_LOG_FILE.sub("", command)))

    def kept(redirection: re.Match[str]) -> str:
        if read_elsewhere.intersection(_LOG_FILE.findall(redirection[0])):
            return redirection[0]
        return "2>&2" if redirection[1] else "1>&1"

    return _TO_LOG_FILE.sub(kept, command)


def _environment(environment: Environment) -> tuple[dict[str, str], list[str]]:
    """The plain variables, and shell lines for those whose values refer to something."""
    plain, exports = {}, []
    for variable in each(environment.entry):
        value = _expanded(str(variable.value))
        is_shell_name = variable.key.isidentifier() and variable.key.isascii()
        if is_shell_name and ("$" in value or "<LOG_DIR>" in value):
            quoted = re.sub(r'(["`\\])', r"\\\1", value).replace("<LOG_DIR>", "${LOG_DIRS}")
            exports.append(f'export {variable.key}="{quoted}"')
        else:
            plain[literal(variable.key)] = literal(value)
    return plain, exports


def _input(entry: NamedResource) -> dict[str, Any]:
    url, kind = entry.value.resource, entry.value.type
    if not url.lower().startswith(("http://", "https://")):
        raise BadInput(f'local-resources: "{entry.key}" is {url}, but only HTTP(S) can be fetched.')
    if kind != "FILE":
        raise BadInput(
            f'local-resources: "{entry.key}" has the type {kind}. '
            "Give it as a FILE, and unpack it in the command."
        )
    return {"name": literal(entry.key), "url": literal(url), "executable": True}


def _tags(tags: Tags) -> list[str]:
    names = list(dict.fromkeys(tag.lower() for tag in each(tags.tag) if tag))
    if len(names) > MAX_TAGS or not all(
        len(tag) <= MAX_TAG_LENGTH and tag.isascii() and tag.isprintable() for tag in names
    ):
        raise BadInput(
            f"application-tags takes up to {MAX_TAGS} tags, "
            f"each of up to {MAX_TAG_LENGTH} printable ASCII characters."
        )
    return names
