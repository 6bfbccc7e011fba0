"""HTCondor's `$$(Attr)`, `$$(Attr:default)` and `$$([expression])`, filled in from the node."""

import re
import time
from collections.abc import Mapping

from msgspec.structs import replace

from clustermgr.core.errors import BadInput
from clustermgr.core.placeholders import literal
from clustermgr.core.specs import JobSpec

# They are worked out on the agent's main thread, and each may grow to a long text.
MAX_PER_JOB = 200
_MACRO = re.compile(r"\$\$\((?:\[(.{1,4096}?)\]|([A-Za-z_][A-Za-z0-9_.]*)(?::([^()]{0,4096}))?)\)")


def count_late_macros(spec: JobSpec) -> int:
    texts = () if spec.literal else (*spec.command, *spec.env.values(), spec.executable_input or "")
    return sum(text.count("$$(") for text in texts)


def fill_late_macros(spec: JobSpec, attributes: Mapping[str, object]) -> JobSpec:
    """Run it before the placeholders are filled, so that a sweep's values are never scanned.

    One that has no value stays as it is: in a shell or a Makefile, `$$(` is ordinary text.
    """
    from clustermgr.core import expressions  # late: few jobs need it, and it takes memory

    if (count := count_late_macros(spec)) > MAX_PER_JOB:
        raise BadInput(
            f'its command and variables hold "$$(" {count:,} times, and {MAX_PER_JOB} is the most. '
            "Put that text in a file."
        )
    machine = expressions.Ad(attributes)
    requests = {
        "RequestCpus": spec.cpus,
        "RequestMemory": spec.memory_mib,
        "RequestGPUs": spec.gpus,
    }
    job = expressions.Ad(requests, spec.attributes)

    def replacement(match: re.Match[str]) -> str:
        source, name, default = match.groups()
        try:
            expression = expressions.parse(source or f"TARGET.{name}")
        except BadInput:
            return match[0]
        value = expression.evaluate(job, machine, now=time.time())
        if value is expressions.UNDEFINED or value is expressions.ERROR:
            return match[0] if default is None else default
        return literal((expressions.as_string if source else expressions.as_text)(value))

    return replace(
        spec,
        command=[_MACRO.sub(replacement, word) for word in spec.command],
        executable_input=spec.executable_input and _MACRO.sub(replacement, spec.executable_input),
        env={name: _MACRO.sub(replacement, text) for name, text in spec.env.items()},
    )
