from scheduler.models.loop import Lease, QueueSample
from scheduler.models.queues import LabelUse, Queue
from scheduler.models.settings import CapException, SchedulerSettings

__all__ = ["CapException", "LabelUse", "Lease", "Queue", "QueueSample", "SchedulerSettings"]
