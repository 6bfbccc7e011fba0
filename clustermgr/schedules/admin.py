from django.contrib import admin

from clustermgr.accounts.admin_base import HistoryAdmin, confirmed_action
from clustermgr.schedules import keeping
from clustermgr.schedules.models import Run, Schedule


@admin.register(Schedule)
class ScheduleAdmin(HistoryAdmin):
    list_display = ["id", "name", "owner", "cron", "time_zone", "next_at"]
    list_select_related = ["owner"]
    search_fields = ["name", "=owner__username"]
    exclude = ["submission", "files", "idempotency_key"]
    actions = [
        confirmed_action("Pause", "They submit nothing until they are resumed.", keeping.pause),
        confirmed_action("Resume", "They go on from their next time.", keeping.resume),
        confirmed_action("Remove", "What they have already submitted goes on.", keeping.remove),
    ]


@admin.register(Run)
class RunAdmin(HistoryAdmin):
    list_display = ["schedule", "due_at", "outcome", "cluster_id", "detail"]
    list_filter = ["outcome"]
    search_fields = ["schedule__name"]
