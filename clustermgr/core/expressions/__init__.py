"""HTCondor's ClassAd expressions, as `requirements`, `rank` and the job policies use them.

    parse('Memory > 1024 && OpSys == "LINUX"').holds(job, Ad(node.attributes), now=now)

Only `parse` and `check_requirements` raise. Evaluating always ends quickly with a value, which
may be ERROR.
"""

from clustermgr.core.expressions.evaluation import Ad, Expression, check_requirements, parse
from clustermgr.core.expressions.values import ERROR, UNDEFINED, Value, as_string, as_text, unparse

__all__ = [
    "ERROR",
    "UNDEFINED",
    "Ad",
    "Expression",
    "Value",
    "as_string",
    "as_text",
    "check_requirements",
    "parse",
    "unparse",
]
