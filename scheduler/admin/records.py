from django.contrib import admin

from clustermgr.accounts.admin_base import HistoryAdmin
from scheduler.models import Lease, QueueSample
from scheduler.models.queues import LabelUse


@admin.register(Lease)
class LeaseAdmin(HistoryAdmin):
    list_display = ["epoch", "holder", "is_held", "taken_at", "renewed_at", "pass_seconds"]


@admin.register(QueueSample)
class QueueSampleAdmin(HistoryAdmin):
    list_display = ["at", "queue", "cpus", "memory_mib", "gpus", "running", "waiting"]
    list_filter = ["at", "queue"]
    list_select_related = ["queue"]
    search_fields = ["queue__path"]


@admin.register(LabelUse)
class LabelUseAdmin(HistoryAdmin):
    list_display = ["label", "queue"]
    list_select_related = ["label", "queue"]
    search_fields = ["label__name", "queue__path"]
