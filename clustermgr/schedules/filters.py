from django_filters import FilterSet

from clustermgr.schedules.models import Schedule
from jobs.filters import OwnerFilter


class ScheduleFilter(FilterSet):
    owner = OwnerFilter("owner", label="Owner")

    class Meta:
        model = Schedule
        fields: list[str] = []
