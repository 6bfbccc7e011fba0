"""What a JobCluster and its Jobs share: their facts, their actions and the handlers to call."""

from typing import TYPE_CHECKING, Any

from clustermgr.client.connection import Connection
from clustermgr.client.control import act
from clustermgr.client.handlers import Handler
from clustermgr.client.polling import Poller
from clustermgr.client.reading import ClusterReader
from clustermgr.core.ids import JobRange

if TYPE_CHECKING:
    from clustermgr.client.dispatch import Dispatcher, EventMaker


class Tracker(ClusterReader):
    def __init__(self, connection: Connection, cluster_id: int, make_event: "EventMaker") -> None:
        super().__init__(connection, cluster_id)
        self.action_count = 0
        self._make_event = make_event
        self._dispatcher: Dispatcher | None = None

    def act(self, action: str, index: int | None, **terms: Any) -> int:
        outcome = act(self.connection, action, [JobRange(self.id, index, index)], **terms)
        self.action_count += 1
        self.forget()
        if self._dispatcher:
            self._dispatcher.start()
        return outcome["changed"] + outcome["stopping"]

    def add_handlers(self, handlers: list[Handler], index: int | None = None) -> None:
        from clustermgr.client.dispatch import Dispatcher  # late: no command has handlers

        self._dispatcher = self._dispatcher or Dispatcher(self, self._make_event)
        self._dispatcher.add(handlers, index)

    def settle(self, poller: Poller, last_event: int | None = None) -> None:
        """End a wait: by now files are home, and handlers have seen what has happened."""
        self.forget()
        poller.outlast(self.fetch_results)
        if self._dispatcher:
            self._dispatcher.wait_for(last_event or poller.get(self.path)["last_event"], poller)
