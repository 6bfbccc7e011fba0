from scheduler.admin import queues, records

__all__ = ["queues", "records"]
