"""Bugs that are put into a copy of the product on purpose, to show that a real run finds them."""

import shutil
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
PRODUCT = ("clustermgr", "jobs", "nodes", "scheduler", "templates")
# By the promise that it must break: a file, some of its text, and what takes that text's place.
BUGS = {
    "nothing is lost or stuck": (
        "jobs/lifecycle/verdict.py",
        "if spec.requeue or ",
        "if ",
    ),
    "nothing runs again without cause": (
        "jobs/lifecycle/verdict.py",
        'Verdict(Stage.FINISHED, "")',
        'Verdict(Stage.WAITING if run.spec.gpus and run.number == 1 else Stage.FINISHED, "")',
    ),
    "no cap is passed": (
        "scheduler/queues/resolving.py",
        "shared_limits=stored.shared_limits",
        "shared_limits={}",
    ),
    "no checkpoint is lost": (
        "clustermgr/control/sync/desired.py",
        "    return saved\n",
        "    return saved if container.attempt_number > 2 else []\n",
    ),
    "dag nodes run once and in order": (
        "clustermgr/dialects/dag/flow.py",
        "in self._waits.free()",
        "in range(len(progress))",
    ),
    "each scheduled time fires once": (
        "clustermgr/schedules/firing.py",
        "cluster = submit(",
        "cluster = submit(submission_of(schedule), schedule.owner) and submit(",
    ),
    "no message is lost": (
        "clustermgr/notifications/sending.py",
        "services.send,",
        "lambda *_: None,",
    ),
    "commands say what happened": (
        "clustermgr/dialects/slurm/records.py",
        '"FINISHED": "COMPLETED"',
        '"FINISHED": "FAILED"',
    ),
}


def copy_product(folder):
    for name in PRODUCT:
        shutil.copytree(REPOSITORY / name, folder / name)
    for name, text, bug in BUGS.values():
        source = (folder / name).read_text()
        if source.count(text) != 1:
            raise LookupError(f"{name} no longer has one {text!r}. Bring sabotage.BUGS up to date.")
        (folder / name).write_text(source.replace(text, bug))


def report(broken):
    """Return whether every bug was found."""
    for promise, (name, *_) in BUGS.items():
        print("found:" if promise in broken else "NOT FOUND:", f"the bug in {name}, by '{promise}'")
    return BUGS.keys() <= broken
