from scheduler.models.loop import Lease, QueueSample
from scheduler.models.queues import LabelUse, Queue, SchedulerSettings

__all__ = ["LabelUse", "Lease", "Queue", "QueueSample", "SchedulerSettings"]
