"""What an administrator should know about a user, group or label. Only later apps can tell."""

from django.contrib.auth.models import Group, User
from django.db.models import Q

from clustermgr.accounts import users
from clustermgr.core.states import State
from clustermgr.core.units import plural
from jobs.models import JobCluster, JobGroup
from nodes.models import NodeLabel
from scheduler import unix_accounts
from scheduler.models import Queue, SchedulerSettings
from scheduler.policies.wording import listed
from scheduler.queues.fields import GROUP_FIELDS

CLUSTERS_NAMED = 10


def about_user(user: User) -> list[str]:
    """Why their jobs may find no node."""
    account = users.account_of(user)
    if account is None:
        return [
            f"{user} has no Unix account, so their jobs run only on nodes with a shared one. "
            f"To set it: `clustermgr users edit {user} --unix ACCOUNT`"
        ]
    warning = unix_accounts.warning_for(account)
    return [warning] if warning else []


def about_deleting(label: NodeLabel) -> list[str]:
    """Jobs name a label by its text, so nothing in the database protects it for them."""
    groups = JobGroup.objects.filter(cluster__ended_at=None, needs_json__label=label.name)
    waiting = groups.filter(jobs__state__in=[State.SUBMITTED, State.ACCEPTED])
    if not (jobs := waiting.count()):
        return []
    clusters = JobCluster.objects.filter(pk__in=waiting.values("cluster")).order_by("pk")
    ids = [str(pk) for pk in clusters.values_list("pk", flat=True)[: CLUSTERS_NAMED + 1]]
    named = ", ".join(ids[:CLUSTERS_NAMED]) + (" and more" if ids[CLUSTERS_NAMED:] else "")
    return [
        f'The label "{label}" is needed by {plural(jobs, "waiting job")}, '
        f"in job cluster{'s' if ids[1:] else ''} {named}. Without it they cannot start, until "
        "`clustermgr edit` gives them another `--label`."
    ]


def rules_naming(group: Group) -> str | None:
    """Why it may not be deleted. Rules name a group by its text."""
    name = group.name
    lists = (*GROUP_FIELDS, *(f"child_template__{field}" for field in GROUP_FIELDS))
    naming = Q(*((f"{field}__contains", [name]) for field in lists), _connector=Q.OR)
    places = [f"queue {queue}" for queue in Queue.objects.filter(naming, retired=False)]
    if any(rule.get("group") == name for rule in SchedulerSettings.load().placement_rules or ()):
        places.append("the placement rules")
    if not places:
        return None
    return (
        f'The group "{name}" is named by {listed(places)}, and its members would lose what that '
        "gives them. Change that first."
    )
