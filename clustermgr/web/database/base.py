import select

from django.db.backends.postgresql import base

# A plan that is made while the tables are small then suits large ones, so it may be kept. A scan
# that cannot be avoided looks so costly that it would be compiled.
_PREFER_INDEXES = (
    "SET enable_seqscan = off; SET jit = off; SET plan_cache_mode = force_generic_plan"
)


class DatabaseWrapper(base.DatabaseWrapper):
    """Each thread has its own, which outlasts its connections."""

    prefers_indexes = False

    def prefer_indexes(self) -> None:
        """For a thread that reaches rows only by their keys, and lists nothing for people."""
        self.prefers_indexes = True
        if self.connection:
            self._apply_preference()

    def init_connection_state(self) -> None:
        super().init_connection_state()
        self.connection.prepare_threshold = 0  # Django's own cursors still never prepare
        if self.prefers_indexes:
            self._apply_preference()

    def is_usable(self) -> bool:
        """Spares each request a round trip: the end of a local peer always shows on its socket."""
        if self.connection and not self.connection.closed:
            link, news = self.connection.pgconn, select.poll()
            news.register(link.socket, select.POLLIN)
            if link.host.startswith(b"/") and not news.poll(0):
                return True
        return super().is_usable()

    def _apply_preference(self) -> None:
        with self.wrap_database_errors, self.connection.cursor() as cursor:
            cursor.execute(_PREFER_INDEXES)
