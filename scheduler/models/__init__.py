from scheduler.models.loop import Lease, QueueSample
from scheduler.models.queues import Queue, SchedulerSettings

__all__ = ["Lease", "Queue", "QueueSample", "SchedulerSettings"]
