"""Query parameters, and the bodies other than a Submission."""

from typing import Annotated, Any

from msgspec import Meta
from rest_framework import serializers

from clustermgr.control.actions import MAX_REASON_LENGTH, Edit
from clustermgr.core.signals import SignalName
from clustermgr.core.specs import MAX_JOBS, Digest, Name, Strict
from clustermgr.core.states import Status, Stream
from clustermgr.web.api import WaitQuery
from clustermgr.web.paging import Paging
from jobs.selection import MAX_RANGES
from jobs.serializers.applications import STATUSES

STREAMS = [stream.value for stream in Stream]
Ids = Annotated[list[Name], Meta(min_length=1, max_length=MAX_RANGES)]
NO_NUL = r"^[^\x00]*$"
Text = Annotated[str, Meta(max_length=255, pattern=NO_NUL)]


def _number(help_text: str, **options: Any) -> serializers.IntegerField:
    options = {"min_value": 0, "max_value": 2**62, "required": False, **options}
    return serializers.IntegerField(help_text=help_text, **options)


class ClusterQuery(WaitQuery):
    until = serializers.ChoiceField(
        ["ended", "changed"],
        default="ended",
        help_text="Wait until no job is IDLE or RUNNING, or until an event follows `after`.",
    )
    after = _number("The last event that the caller knows of.", default=0)


class AfterQuery(serializers.Serializer):
    after = _number("The last one that the caller has.", default=0)
    page_size = _number(
        "How many to give.", default=1000, min_value=1, max_value=Paging.max_page_size
    )


class EventsQuery(WaitQuery, AfterQuery):
    pass


class JobQuery(WaitQuery):
    while_status = serializers.ListField(
        child=serializers.ChoiceField(STATUSES),
        required=False,
        help_text="Wait only while the job has one of these. The default is any but an end.",
    )


class ContainerQuery(serializers.Serializer):
    attempt = _number("The default is the latest.", min_value=1)
    rank = _number("Which of a multi-node job's containers.", default=0)


class OutputQuery(JobQuery, ContainerQuery):
    stream = serializers.ListField(
        child=serializers.ChoiceField(STREAMS),
        default=[Stream.STDOUT.value],
        max_length=2,
        help_text="Give it twice to follow both.",
    )
    offset = serializers.ListField(
        child=_number(""), default=[], max_length=2, help_text="Where to start each stream."
    )


class TextQuery(ContainerQuery):
    stream = serializers.ChoiceField(STREAMS, default=Stream.STDOUT.value)


class Selection(Strict):
    """Jobs that fit all that is given. With no ids, among the caller's own."""

    ids: Ids = []
    status: list[Status] = []
    name: Text = ""  # part of the job cluster's
    cause: Text = ""
    all: bool = False


class ReasonedSelection(Selection):
    reason: Annotated[str, Meta(max_length=MAX_REASON_LENGTH)] = ""


class SignalledSelection(Selection, kw_only=True):
    signal: SignalName


class EditedSelection(Edit, kw_only=True):
    """What is left out stays as it is."""

    ids: Ids = []
    status: list[Status] = []
    name: Text = ""
    cause: Text = ""
    all: bool = False


class Delivered(Strict):
    last_event: Annotated[int, Meta(ge=0)]  # as it was before the results were listed
    problem: Annotated[str, Meta(max_length=10_000, pattern=NO_NUL)] = ""  # what was not saved


class SentFile(Strict):
    path: Annotated[str, Meta(min_length=1, max_length=4096, pattern=NO_NUL)]
    digest: Digest
    executable: bool = False


class SentFiles(Strict):
    files: Annotated[list[SentFile], Meta(max_length=MAX_JOBS)] = []


class Signal(Strict):
    signal: Annotated[int, Meta(ge=1, le=64)]


class Digests(Strict):
    digests: Annotated[list[Digest], Meta(max_length=10_000)]
