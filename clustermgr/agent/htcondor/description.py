"""A container's submit description. Equal descriptions go to the pool in one batch."""

import re

import classad2

from clustermgr.agent.executor import Start
from clustermgr.agent.htcondor import scripts
from clustermgr.agent.htcondor.job_ads import JobAd
from clustermgr.agent.late_macros import count_late_macros
from clustermgr.core.errors import BadInput
from clustermgr.core.specs import JobSpec, changed

AGENT, CONTAINER = "ClustermgrAgent", "ClustermgrContainer"
STREAM_FILES = ("stdout", "stderr")
# All of this node's jobs run under one pool account. These would let one of them reach that
# account's files or credentials, run on the access point, or slip out of the agent's sight.
_OURS = re.compile(
    r"clustermgr.*|transfer.*|.*transfer(files|output)|submit_.*|.*(spool|stage).*|output.*"
    r"|(pre|post)?(cmd|args|arguments|env|environment)|iwd|rootdir|in|out|err|stream.*|.*log.*"
    r"|owner|(os)?user|acct.*|accounting.*|jobuniverse|jobstatus|clusterid|procid|requirements"
    r"|request(cpus|memory|gpus|disk)|leavejobinqueue|(onexit|periodic).*|numjobstarts|grid.*"
    r"|x509.*|.*(token|oauth|credential|keyfile|keyid).*|(container|docker|checkpoint|dag).*"
    r"|(ec2|gce|azure|jar|tool|public|dontencrypt|encrypt|manifest|common).*"
    r"|want(io|remote|delayed).*|.*chirp.*|" + "|".join(JobAd.__struct_encode_fields__),
    re.IGNORECASE,
)


def describe(start: Start, spec: JobSpec, agent: str) -> dict[str, str]:
    """`$(folder)` and `$(container)` are left for each job of the batch to fill."""
    if start.launch.peers:
        raise BadInput("a pool does not run multi-node jobs. Name a label of local nodes")
    if count_late_macros(changed(start.cluster.spec, start.launch.changes)):
        raise BadInput("$$() is not filled in on a pool. Read $_CONDOR_MACHINE_AD instead")
    booked = start.launch.booked
    # An evicted job must not start again there: the next run is a new attempt, made here.
    requirements = f"NumJobStarts == 0 && ({_expression(spec.requirements or 'true')})"
    if spec.image and not spec.command[0]:  # only Apptainer leaves the entry point in the image
        requirements += " && TARGET.HasSingularity"
    keys = {
        "executable": "/bin/sh",
        "transfer_executable": "false",
        "arguments": scripts.RUN,
        "MY.PostCmd": f'"{scripts.PACK}"',
        "MY.WantRemoteIO": "false",
        "initialdir": "$(folder)",
        "should_transfer_files": "YES",
        "transfer_input_files": f"{scripts.RUN}, {scripts.PACK}, {scripts.WORK}",
        "transfer_output_files": scripts.BACK,
        "output": STREAM_FILES[0],
        "error": STREAM_FILES[1],
        "request_cpus": str(booked.cpus),
        "request_memory": str(booked.memory_mib),
        "requirements": requirements,
        "job_max_vacate_time": str(spec.grace_seconds),
        "accounting_group_user": re.sub(r"[^A-Za-z0-9_-]", "_", start.cluster.owner),
        "batch_name": f"clustermgr-{start.launch.cluster}",
        f"MY.{AGENT}": _expression(classad2.quote(agent)),
        f"MY.{CONTAINER}": "$(container)",
    }
    optional = {
        "request_gpus": booked.gpus,
        "gpus_minimum_memory": spec.gpu_memory_mib,
        "request_disk": spec.disk_mib and spec.disk_mib * 1024,
        "allowed_execute_duration": start.time_limit_seconds,
        # The agent stops a job by removing it, whatever the cause.
        **dict.fromkeys(
            ("kill_sig", "remove_kill_sig"), spec.stop_signal and f"SIG{spec.stop_signal}"
        ),
        "rank": spec.rank and _expression(spec.rank),
    }
    keys |= {key: str(value) for key, value in optional.items() if value}
    return keys | _image(spec) | _attributes(spec)


def _image(spec: JobSpec) -> dict[str, str]:
    if not spec.image:
        return {}
    if not re.fullmatch(r"[\w@%+=:./-]+", spec.image, re.ASCII):
        raise BadInput(f'HTCondor cannot be given the image name "{spec.image}"')
    is_input = any(entry.name == spec.image for entry in spec.inputs)
    image = f"{scripts.WORK}/{spec.image}" if is_input else spec.image
    # Sending it would read a path that the user named with the agent's rights.
    return {"universe": "container", "container_image": image, "transfer_container": "false"}


def _attributes(spec: JobSpec) -> dict[str, str]:
    keys = {}
    for name, text in spec.attributes.items():
        group = re.fullmatch(r'"([\w.-]+)"', text, re.ASCII)
        if name.lower() in ("acctgroup", "accountinggroup") and group:
            keys["accounting_group"] = group[1]
        elif _OURS.fullmatch(name) or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise BadInput(f"a job on a pool may not set +{name}")
        else:
            keys[f"MY.{name}"] = _expression(text)
    return keys


def _expression(text: str) -> str:
    """On one line, and with no macro for the submit language to expand."""
    try:
        return repr(classad2.ExprTree(text)).replace("$", "$(DOLLAR)")
    except classad2.ClassAdException:
        raise BadInput(f"HTCondor cannot read the expression {text}") from None
