"""The jobs, in one batch for each fault, and the rules and schedule that they meet."""

import hashlib
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from benchmarks.faults.lab import WEBHOOK_PORT
from benchmarks.faults.machines import PATIENCE_SECONDS
from clustermgr.core.errors import Refused, Unreachable

SCRIPT = Path(__file__).with_name("job.sh")
CAP = 2  # of each kind that has one
SHARE_MIB = 6000
SAVED = 85
COMMANDS = ("shell", "dag", "calls", "batch")
SCHEDULED = "scheduled"


class Kind(NamedTuple):
    share: float  # of the jobs
    tenths: tuple[int, int]  # of a second: the least and the most
    asks: dict = {}  # besides one CPU
    is_new: bool = False  # the oldest release cannot do it


_IN_SCRATCH = {"retries": 20, "transfer": "always"}  # a full disk fails it
MIX = {
    "short": Kind(0, (0, 0)),  # all the rest: enough at once for standbys
    "detaching": Kind(0.01, (10, 30)),
    "long": Kind(0.01, (40, 120)),
    "gpu": Kind(0.02, (5, 20), {"gpus": 1}),
    "flaky": Kind(0.02, (0, 5), {"retries": 2}),
    "doomed": Kind(0.01, (0, 5), {"retries": 1}),
    "files": Kind(0.06, (0, 6), _IN_SCRATCH),
    "gang": Kind(0.01, (5, 30), {"nodes": 2}),
    "throttled": Kind(0.03, (2, 8), {"max_running": CAP}),
    "sharing": Kind(0.03, (5, 15), {"gpu_share_mib": SHARE_MIB}, True),
    "licensed": Kind(0.04, (2, 8), {"uses": {"seat": 1}}, True),
    "capped": Kind(0.04, (2, 8), {"queue": "capped"}, True),
    "saving": Kind(
        0.02, (0, 5), {**_IN_SCRATCH, "checkpoint": ["saves"], "checkpoint_exit_code": SAVED}, True
    ),
    "told": Kind(0.02, (0, 5), {"notify": ["end"]}, True),
}
# These go in by fours, or no cap would ever be reached.
_CROWDED, _CROWD = ("throttled", "sharing", "licensed", "capped"), 4


@dataclass
class Order:
    """One submission. Its key starts the name of each job cluster that comes of it."""

    key: str
    kind: str
    count: int
    tenths: int
    cluster_id: int | None = None  # once it is acknowledged
    status: int | None = None  # if it is one of COMMANDS: how that exited, and what it printed
    printed: str = ""
    warned: str = ""

    @property
    def input(self):
        return f"{self.key}\n".encode() * 5000

    def command(self, lab):
        return ["/bin/bash", str(SCRIPT), str(lab.folder), self.kind, str(self.tenths)]

    def submission(self, lab):
        asks = MIX[self.kind].asks if self.kind in MIX else {}
        place = {} if "transfer" in asks else {"folder": "/", "transfer": "never"}
        named = {"command": self.command(lab), "name": self.key, "count": self.count}
        return named | {"env": {"LC_ALL": "C"}} | asks | place

    def submit(self, lab):
        """Repeat it, under one key, until it is acknowledged."""
        body, deadline = self.submission(lab), time.monotonic() + PATIENCE_SECONDS
        while self.cluster_id is None:
            try:
                self.cluster_id = self._send(lab.api, body)["id"]
            except (Unreachable, Refused) as error:
                is_passing = isinstance(error, Unreachable) or "disk" in str(error)
                # Only an upgraded agent has the stand-in card, whose size a share needs.
                is_passing |= self.kind == "sharing" and "do not have 1 GPU" in str(error)
                if not is_passing or time.monotonic() > deadline:
                    raise
                time.sleep(0.3)

    def _send(self, api, body):
        if self.kind == "files":
            digest = hashlib.sha256(self.input).hexdigest()
            with api.stream("PUT", f"files/{digest}/", self.input) as (_, answer):
                b"".join(answer)
            body["inputs"] = [{"name": "input", "digest": digest}]
        return api.call("POST", "job-clusters/", body, headers={"Idempotency-Key": self.key})


def batches(jobs, count, random, new_from=0):
    """That many lists of orders, with that many jobs in all, and a command in every third.

    Before batch `new_from` there is only what the oldest release can do.
    """
    kinds = [[] for _ in range(count)]
    for name, kind in MIX.items():
        size = _CROWD if name in _CROWDED else 1
        for _ in range(round(kind.share * jobs / size)):
            kinds[random.randrange(new_from if kind.is_new else 0, count)] += [name] * size
    for number in range(jobs - sum(map(len, kinds))):
        kinds[number % count].append("short")
    found = [
        [
            Order(f"{number}-{name}", name, size, random.randint(*kind.tenths))
            for name, kind in reversed(MIX.items())
            if (size := own.count(name))
        ]
        for number, own in enumerate(kinds, 1)
    ]
    for turn, number in enumerate(range(new_from, count, 3)):
        name = COMMANDS[turn % len(COMMANDS)]
        size = {"shell": 1, "dag": 5}.get(name, 3)  # a DAG is a job beside its four nodes
        found[number].append(Order(f"{number + 1}-{name}", name, size, random.randint(5, 30)))
    return found


def prepare(lab):
    """Once the head is today's."""
    lab.laptop.run("queues", "add", "capped", "--max-per-user", f"running={CAP}")
    lab.laptop.run("queues", "settings", "--limit", f"seat={CAP}")
    lab.laptop.run("notify", "add", f"http://127.0.0.1:{WEBHOOK_PORT}/")
    lab.laptop.run("slurm", "install", lab.work / "bin")
    every_minute = Order(SCHEDULED, SCHEDULED, 1, 5).submission(lab)
    lab.api.post("schedules/", {"cron": "* * * * *", "submission": every_minute})
