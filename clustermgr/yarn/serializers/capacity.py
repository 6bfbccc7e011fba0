"""The capacity scheduler's queues. Figures outside `capacities` are of the unlabelled nodes."""

from clustermgr.core.resources import Resources
from clustermgr.yarn.documents import Fields, JavaType, present
from clustermgr.yarn.serializers.values import (
    JAVA_INT_MAX,
    NO_RESOURCE,
    largest_node,
    least,
    millis,
    percent,
    resource,
    usage,
)
from scheduler.models import Lease
from scheduler.policies.amounts import Amount, Unit
from scheduler.policies.config import DEFAULT_PARTITION
from scheduler.queue_loads import NOTHING, Load
from scheduler.queue_report import QueueReport, Report, UserReport
from scheduler.queues.limits import application_limits, largest_container
from scheduler.queues.notation import absolute, units_of

_MODES = {Unit.PERCENT: "percentage", Unit.WEIGHT: "weight", Unit.ABSOLUTE: "absolute"}


def capacity_scheduler(report: Report) -> Fields:
    health = {"lastrun": millis(Lease.load().renewed_at)}
    root = _queue(report, report.root, largest_node())
    return {"type": JavaType.CAPACITY, **root, "health": health}


def _queue(report: Report, queue: QueueReport, largest: Resources) -> Fields:
    tree, row, config = report.tree, queue.queue, queue.config
    partitions = [name for name in report.totals if not name or tree.may_use_label(row, name)]
    share, use = queue.shares[DEFAULT_PARTITION], queue.use_in(DEFAULT_PARTITION)
    units = units_of(config.capacity.get(DEFAULT_PARTITION, Amount())) if queue.depth else set()
    leaves_first = sorted(queue.children, key=lambda child: not child.is_leaf)
    children = [_queue(report, child, largest) for child in leaves_first]
    return present(
        {
            "type": JavaType.CAPACITY_LEAF if queue.is_leaf else None,
            "queuePath": queue.path,
            **_percentages(report, queue, DEFAULT_PARTITION),
            "numApplications": queue.running + queue.waiting,
            "maxParallelApps": _or_unlimited(config.max_running),
            "queueName": row.name,
            "isAbsoluteResource": Unit.ABSOLUTE in units,
            "state": queue.state,
            # Clients that walk the tree fail on a `queues` with no `queue` in it.
            "queues": {"queue": children} if children else None,
            "resourcesUsed": resource(use.used),
            "hideReservationQueues": False,
            "nodeLabels": tree.accessible_labels(row),
            "allocatedContainers": queue.containers,
            "reservedContainers": 0,
            "pendingContainers": queue.pending_containers,
            "capacities": {
                "queueCapacitiesByPartition": [_capacities(report, queue, p) for p in partitions]
            },
            "resources": _usages(queue, with_masters=queue.is_leaf),
            "minEffectiveCapacity": resource(share.guarantee),
            "maxEffectiveCapacity": resource(share.maximum),
            "maximumAllocation": resource(least(largest, largest_container(tree, row))),
            "queueAcls": {
                "queueAcl": [
                    _acl("ADMINISTER_QUEUE", row.administer_users, row.administer_groups),
                    _acl("SUBMIT_APP", row.submit_users, row.submit_groups),
                ]
            },
            "queuePriority": config.priority,
            "orderingPolicyInfo": str(config.ordering),
            "autoCreateChildQueueEnabled": False,
            "leafQueueTemplate": {},
            "mode": "mixed" if len(units) > 1 else _MODES[min(units, default=Unit.PERCENT)],
            "queueType": "leaf" if queue.is_leaf else "parent",
            "creationMethod": "dynamicFlexible" if row.on_demand else "static",
            "autoCreationEligibility": "flexible" if row.makes_children else "off",
            "autoQueueTemplateProperties": {},
            "autoQueueParentTemplateProperties": {},
            "autoQueueLeafTemplateProperties": {},
            **(_leaf(report, queue) if queue.is_leaf else {}),
        }
    )


def _percentages(report: Report, queue: QueueReport, partition: str) -> Fields:
    share, used = queue.shares[partition], queue.use_in(partition).used
    above = report.queues.get(queue.queue.parent_path, queue).shares[partition]
    of_parent = share.fraction / above.fraction if above.fraction else 0.0
    of_maximum = share.maximum_fraction / above.maximum_fraction if above.maximum_fraction else 0.0
    part = queue.config.capacity.get(partition, Amount()).memory_mib if queue.depth else None
    weight = part.value if part and part.unit is Unit.WEIGHT else None
    return {
        "capacity": round(of_parent * 100.0, 4),
        "usedCapacity": percent(used, share.guarantee),
        "maxCapacity": round(of_maximum * 100.0, 4),
        "absoluteCapacity": round(share.fraction * 100.0, 4),
        "absoluteMaxCapacity": round(share.maximum_fraction * 100.0, 4),
        "absoluteUsedCapacity": percent(used, report.totals[partition]),
        "weight": -1.0 if weight is None else float(weight),
        "normalizedWeight": 0.0 if weight is None else round(of_parent, 6),
    }


def _capacities(report: Report, queue: QueueReport, partition: str) -> Fields:
    share, config = queue.shares[partition], queue.config
    return {
        "partitionName": partition,
        **_percentages(report, queue, partition),
        "maxAMLimitPercentage": 100.0,
        "configuredMinResource": resource(absolute(config.capacity.get(partition, Amount()))),
        "configuredMaxResource": resource(absolute(config.maximum.get(partition, Amount()))),
        "effectiveMinResource": resource(share.guarantee),
        "effectiveMaxResource": resource(share.maximum),
    }


def _usages(load: Load, *, with_masters: bool) -> Fields:
    partitions = sorted({DEFAULT_PARTITION, *load.by_partition})
    usages = [usage(name, load.use_in(name), with_masters=with_masters) for name in partitions]
    return {"resourceUsagesByPartition": usages}


def _acl(kind: str, users: list[str], groups: list[str]) -> Fields:
    text = "*" if "*" in (*users, *groups) else f"{','.join(users)} {','.join(groups)}"
    return {"accessType": kind, "accessControlList": text}


def _leaf(report: Report, queue: QueueReport) -> Fields:
    tree, row, config = report.tree, queue.queue, queue.config
    limits = application_limits(tree, row, report.totals)
    preemption = report.configuration.settings.preemption
    is_preemptable = preemption.enabled and config.preemptable
    between_users = is_preemptable and preemption.between_users and config.preempt_between_users
    maximum = resource(queue.shares[DEFAULT_PARTITION].maximum)
    factor = config.user_limit_factor
    return {
        "numActiveApplications": queue.running,
        "numPendingApplications": queue.waiting,
        "numContainers": queue.containers,
        "maxApplications": _or_unlimited(limits.total),
        "maxApplicationsPerUser": _or_unlimited(limits.per_user or limits.total),
        "userLimit": float(config.minimum_user_limit_percent),
        "users": present({"user": [_user(user) for user in queue.user_list]}),
        "userLimitFactor": -1.0 if factor is None else float(factor),
        # There are no application masters, so nothing is set aside for them or limits them.
        "configuredMaxAMResourceLimit": 1.0,
        "AMResourceLimit": maximum,
        "usedAMResource": NO_RESOURCE,
        "userAMResourceLimit": maximum,
        "preemptionDisabled": not is_preemptable,
        "intraQueuePreemptionDisabled": not between_users,
        "defaultNodeLabelExpression": tree.default_label(row),
        "defaultPriority": row.default_priority,
        "isAutoCreatedLeafQueue": row.on_demand,
        "maxApplicationLifetime": tree.max_lifetime_seconds(row) or -1,
        "defaultApplicationLifetime": tree.lifetime_seconds(row) or -1,
    }


def _user(user: UserReport) -> Fields:
    return {
        "username": user.name,
        "resourcesUsed": resource(user.used),
        "numPendingApplications": user.waiting,
        "numActiveApplications": user.running,
        "AMResourceUsed": NO_RESOURCE,
        "userResourceLimit": resource(user.limit or NOTHING),
        "resources": _usages(user, with_masters=True),
        "userWeight": float(user.weight),
        "isActive": user.waiting > 0,
    }


def _or_unlimited(limit: int | None) -> int:
    return JAVA_INT_MAX if limit is None else limit
