"""Tasks that were sent ahead, and wait for a sibling's slot."""

from collections.abc import Container

from clustermgr.agent.keeper.wire import Task

# Until a standby expires, the server can place its job nowhere else.
WAIT_SECONDS = 1.0


class Standbys:
    def __init__(self) -> None:
        self._tasks: dict[int, Task] = {}
        self._arrivals: dict[int, dict[int, float]] = {}  # by group, then container, oldest first

    def __len__(self) -> int:
        return len(self._tasks)

    def get(self, container: int) -> Task | None:
        return self._tasks.get(container)

    def add(self, task: Task, now: float) -> None:
        self._tasks[task.container] = task
        self._arrivals.setdefault(task.group, {})[task.container] = now

    def remove(self, task: Task) -> None:
        del self._tasks[task.container], self._arrivals[task.group][task.container]
        if not self._arrivals[task.group]:
            del self._arrivals[task.group]

    def take(self, group: int, now: float) -> Task | None:
        for container, arrived in self._arrivals.get(group, {}).items():
            if now < arrived + WAIT_SECONDS:
                task = self._tasks[container]
                self.remove(task)
                return task
        return None

    def expire(self, now: float, running_groups: Container[int]) -> list[Task]:
        """Those that have waited too long, or that have no sibling left to wait for."""
        expired = []
        for group, arrivals in self._arrivals.items():
            cutoff = now - WAIT_SECONDS if group in running_groups else now
            expired += [self._tasks[key] for key, arrived in arrivals.items() if arrived <= cutoff]
        for task in expired:
            self.remove(task)
        return expired
