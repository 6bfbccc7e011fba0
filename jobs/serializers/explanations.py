"""The answers that explain: why jobs wait, how they failed, and what an action did."""

from rest_framework import serializers


class WhySerializer(serializers.Serializer):
    code = serializers.CharField()
    text = serializers.CharField()
    expected_start = serializers.DateTimeField(allow_null=True)
    notes = serializers.ListField(child=serializers.CharField())


class CountedWhySerializer(WhySerializer):
    count = serializers.IntegerField()


class ClusterWhySerializer(serializers.Serializer):
    results = CountedWhySerializer(many=True)


class ExampleSerializer(serializers.Serializer):
    job = serializers.CharField()
    values = serializers.DictField(child=serializers.CharField())
    diagnostics = serializers.CharField()


class FailureSerializer(serializers.Serializer):
    """The failed jobs that ended in the same way."""

    key = serializers.CharField(help_text="As `cause`, it selects exactly these jobs.")
    ending = serializers.CharField()
    exit_code = serializers.IntegerField(allow_null=True)
    signal = serializers.IntegerField(allow_null=True)
    jobs = serializers.IntegerField()
    cause = serializers.CharField()
    advice = serializers.CharField()
    ids = serializers.ListField(child=serializers.CharField(), help_text="Such as 12.3-7.")
    more_ids = serializers.BooleanField()
    examples = ExampleSerializer(many=True)


class NoteSerializer(serializers.Serializer):
    """Something that the owner should know of these jobs, however they ended."""

    text = serializers.CharField()
    jobs = serializers.IntegerField()
    ids = serializers.ListField(child=serializers.CharField())
    more_ids = serializers.BooleanField()


class SpreadSerializer(serializers.Serializer):
    least = serializers.FloatField()
    mean = serializers.FloatField()
    most = serializers.FloatField()


class MeasuresSerializer(serializers.Serializer):
    jobs = serializers.IntegerField(help_text="How many were measured.")
    run_seconds = SpreadSerializer(allow_null=True)
    peak_memory_mib = SpreadSerializer(allow_null=True)
    time_limit_seconds = serializers.IntegerField(allow_null=True, help_text="The most asked for.")
    memory_mib = serializers.IntegerField(allow_null=True, help_text="The most asked for.")


class SummarySerializer(serializers.Serializer):
    failures = FailureSerializer(many=True)
    notes = NoteSerializer(many=True)
    measures = MeasuresSerializer()


class OutcomeSerializer(serializers.Serializer):
    changed = serializers.IntegerField()
    stopping = serializers.IntegerField(help_text="They change once their processes are gone.")
    skipped = serializers.IntegerField(help_text="The action does not apply to them.")
    clusters = serializers.ListField(
        child=serializers.IntegerField(), help_text="Those in which something changed."
    )


class NewIdSerializer(serializers.Serializer):
    id = serializers.IntegerField()
