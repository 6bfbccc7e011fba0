"""Who may call each route. test_routes.py fails until a new route or method has a line in rules/.

    ANYONE   needs no credentials, or checks its own
    PUBLIC   users, and anyone under CLUSTERMGR_PUBLIC_READ
    USER     any user
    OWNER    the owner of what it names, and administrators
    MANAGER  as OWNER, and whoever may manage the jobs of its queue
    WRITER   as OWNER, but not with a read-only token
    SELF     only the user whose token it names
    ADMIN    administrators
    NODE     any node's token;  HOST  the token of the node that runs the job;  JOIN  a join token

Besides, a read-only token never writes, and outside the APIs only a login does. A job's own token
reaches only the routes below. What an ADMIN route changes is on record. The names in braces are
filled from the `scene` fixture. A line may end with a JSON body or a form's.
"""

from pathlib import Path

RULES = "".join(path.read_text() for path in sorted(Path(__file__).parent.glob("rules/*.txt")))

FOR_JOBS = ("job-clusters", "applications", "attempts", "containers", "events", "files", "tunnels")
FOR_JOBS_TO_READ = ("nodes", "labels", "queues", "usage", "users/me/")

# These only say that there is no such route, whoever asks and however.
NOT_FOUND_PATHS = ["/api/v1/nothing", "/ws/v1/nothing"]
