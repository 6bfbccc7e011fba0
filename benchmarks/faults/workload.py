"""The jobs, in one batch for each fault."""

import hashlib
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.faults.lab import PATIENCE_SECONDS
from clustermgr.client.connection import retry_while_away

SCRIPT = Path(__file__).with_name("job.sh")
# Per kind: its share of the jobs, its least and most tenths of a second, and what it asks for
# besides one CPU.
MIX = {
    "short": (None, (0, 0), {}),  # all the rest: enough at once for standbys
    "detaching": (0.06, (10, 30), {}),
    "long": (0.01, (40, 120), {}),
    "gpu": (0.02, (5, 20), {"gpus": 1}),
    "flaky": (0.02, (0, 5), {"retries": 2}),
    "doomed": (0.01, (0, 5), {"retries": 1}),
    "files": (0.06, (0, 6), {"retries": 20, "transfer": "always"}),  # a full disk fails it
    "gang": (0.01, (5, 30), {"nodes": 2}),
}


@dataclass
class Order:
    """One submission."""

    key: str
    kind: str
    count: int
    tenths: int
    cluster_id: int | None = None  # once it is acknowledged

    @property
    def input(self):
        return f"{self.key}\n".encode() * 5000

    def submit(self, api, folder):
        """Repeat it, under one key, until it is acknowledged."""
        body = {
            "command": ["bash", str(SCRIPT), str(folder), self.kind, str(self.tenths)],
            "name": self.kind,
            "count": self.count,
            "env": {"LC_ALL": "C"},
            **MIX[self.kind][2],
        }
        if "transfer" not in body:
            body |= {"folder": "/", "transfer": "never"}

        def send():
            if self.kind == "files":
                digest = hashlib.sha256(self.input).hexdigest()
                with api.stream("PUT", f"files/{digest}/", self.input) as (_, answer):
                    b"".join(answer)
                body["inputs"] = [{"name": "input", "digest": digest}]
            return api.call("POST", "job-clusters/", body, headers={"Idempotency-Key": self.key})

        self.cluster_id = retry_while_away(send, until=time.monotonic() + PATIENCE_SECONDS)["id"]


def batches(jobs, count, random):
    """That many lists of orders, with that many jobs in all."""
    kinds = [kind for kind, (share, *_) in MIX.items() if share for _ in range(int(share * jobs))]
    kinds += ["short"] * (jobs - len(kinds))
    random.shuffle(kinds)
    return [
        [
            Order(f"{number}-{kind}", kind, size, random.randint(*tenths))
            for kind, (_, tenths, _) in reversed(MIX.items())
            if (size := kinds[number::count].count(kind))
        ]
        for number in range(count)
    ]
