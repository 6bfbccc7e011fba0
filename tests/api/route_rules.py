"""Who may call each route. test_routes.py fails until a new route or method has a line here.

    ANYONE   needs no credentials, or checks its own
    PUBLIC   users, and anyone under CLUSTERMGR_PUBLIC_READ
    USER     any user
    OWNER    the owner of what it names, and administrators
    WRITER   as OWNER, but not with a read-only token
    SELF     only the user whose token it names
    ADMIN    administrators
    NODE     any node's token;  HOST  the token of the node that runs the job;  JOIN  a join token

Besides, a read-only token never writes, and outside the APIs only a login does. The names in
braces are filled from the `scene` fixture. A line may end with a JSON body.
"""

# ruff: noqa: E501
RULES = """
ANYONE GET    /healthz
PUBLIC GET    /metrics

PUBLIC GET    /api/v1/schema/
PUBLIC GET    /api/v1/docs/
PUBLIC GET    /api/v1/job-clusters/
USER   POST   /api/v1/job-clusters/  {"command": ["true"]}
USER   POST   /api/v1/job-clusters/new-id/
PUBLIC GET    /api/v1/job-clusters/{cluster}/
OWNER  POST   /api/v1/job-clusters/{cluster}/delivered/  {"last_event": 1}
PUBLIC GET    /api/v1/job-clusters/{cluster}/events/
OWNER  GET    /api/v1/job-clusters/{cluster}/inputs/
OWNER  POST   /api/v1/job-clusters/{cluster}/inputs/  {"files": []}
PUBLIC GET    /api/v1/job-clusters/{cluster}/jobs/
OWNER  GET    /api/v1/job-clusters/{cluster}/results/
OWNER  GET    /api/v1/job-clusters/{cluster}/spec/
OWNER  GET    /api/v1/job-clusters/{cluster}/summary/
OWNER  GET    /api/v1/job-clusters/{cluster}/why/
PUBLIC GET    /api/v1/applications/
OWNER  POST   /api/v1/applications/edit/  {"ids": ["{cluster}"], "priority": 0}
OWNER  POST   /api/v1/applications/hold/  {"ids": ["{cluster}"]}
OWNER  POST   /api/v1/applications/release/  {"ids": ["{cluster}"]}
OWNER  POST   /api/v1/applications/remove/  {"ids": ["{cluster}"]}
OWNER  POST   /api/v1/applications/retry/  {"ids": ["{cluster}"]}
PUBLIC GET    /api/v1/applications/{failed}/
PUBLIC GET    /api/v1/applications/{failed}/events/
OWNER  GET    /api/v1/applications/{failed}/output/
OWNER  GET    /api/v1/applications/{failed}/output/text/
OWNER  GET    /api/v1/applications/{failed}/spec/
OWNER  GET    /api/v1/applications/{failed}/why/
PUBLIC GET    /api/v1/attempts/
PUBLIC GET    /api/v1/attempts/{failed_attempt}/
PUBLIC GET    /api/v1/containers/
PUBLIC GET    /api/v1/containers/{failed_container}/
OWNER  POST   /api/v1/containers/{container}/signal/  {"signal": 10}
PUBLIC GET    /api/v1/events/
USER   POST   /api/v1/files/missing/  {"digests": []}
OWNER  GET    /api/v1/files/{digest}/
USER   PUT    /api/v1/files/{digest_of_braces}/  {}
OWNER  GET    /api/v1/tunnels/{failed}/
WRITER GET    /api/v1/tunnels/{failed}/open/?purpose=exec
NODE   GET    /agent/tunnels/a-call
PUBLIC GET    /api/v1/usage/
PUBLIC GET    /api/v1/usage/csv/
PUBLIC GET    /api/v1/nodes/
ADMIN  POST   /api/v1/nodes/join-codes/
PUBLIC GET    /api/v1/nodes/busy/
ADMIN  DELETE /api/v1/nodes/idle/
ADMIN  POST   /api/v1/nodes/busy/drain/
ADMIN  POST   /api/v1/nodes/busy/resume/
ADMIN  POST   /api/v1/nodes/busy/label/  {"label": null}
ADMIN  POST   /api/v1/nodes/busy/resize/  {"size": null}
PUBLIC GET    /api/v1/labels/
ADMIN  POST   /api/v1/labels/  {"name": "new"}
PUBLIC GET    /api/v1/labels/spare/
ADMIN  PATCH  /api/v1/labels/spare/  {"exclusive": false}
ADMIN  DELETE /api/v1/labels/spare/
PUBLIC GET    /api/v1/queues/
PUBLIC GET    /api/v1/queues/default/
USER   GET    /api/v1/queues/export/
ADMIN  POST   /api/v1/queues/import/  <allocations/>
USER   GET    /api/v1/users/
ADMIN  POST   /api/v1/users/  {"username": "new"}
USER   POST   /api/v1/users/me/password/  {"new_password": "a long enough password"}
USER   GET    /api/v1/users/alice/
ADMIN  PATCH  /api/v1/users/alice/  {"admin": true}
ADMIN  POST   /api/v1/users/alice/disable/
ADMIN  POST   /api/v1/users/alice/enable/
ADMIN  POST   /api/v1/users/alice/invite/
USER   GET    /api/v1/tokens/
USER   POST   /api/v1/tokens/
OWNER  DELETE /api/v1/tokens/{token}/
ANYONE POST   /api/v1/login/  {"username": "carol", "password": "carol's password"}

PUBLIC GET    /ws/v1/cluster
PUBLIC GET    /ws/v1/cluster/info
PUBLIC GET    /ws/v1/cluster/metrics
PUBLIC GET    /ws/v1/cluster/scheduler
PUBLIC GET    /ws/v1/cluster/userinfo
PUBLIC GET    /ws/v1/cluster/appstatistics
PUBLIC GET    /ws/v1/cluster/nodes
PUBLIC GET    /ws/v1/cluster/nodes/busy:0
PUBLIC GET    /ws/v1/cluster/apps
PUBLIC GET    /ws/v1/cluster/apps/{failed}
PUBLIC GET    /ws/v1/cluster/apps/{held}
ADMIN  POST   /ws/v1/cluster/nodes/busy:0/resource  {"resource": {"memory": 1024, "vCores": 1}}
USER   POST   /ws/v1/cluster/apps  {}
USER   POST   /ws/v1/cluster/apps/new-application
PUBLIC GET    /ws/v1/cluster/apps/{application}/state
OWNER  PUT    /ws/v1/cluster/apps/{application}/state  {"state": "KILLED"}
PUBLIC GET    /ws/v1/cluster/apps/{application}/queue
OWNER  PUT    /ws/v1/cluster/apps/{application}/queue  {"queue": "default"}
PUBLIC GET    /ws/v1/cluster/apps/{application}/priority
OWNER  PUT    /ws/v1/cluster/apps/{application}/priority  {"priority": 1}
PUBLIC GET    /ws/v1/cluster/apps/{application}/timeouts
PUBLIC GET    /ws/v1/cluster/apps/{application}/timeouts/LIFETIME
OWNER  PUT    /ws/v1/cluster/apps/{application}/timeout  {"type": "LIFETIME", "expiryTime": "UNLIMITED"}
PUBLIC GET    /ws/v1/cluster/apps/{failed}/appattempts
PUBLIC GET    /ws/v1/cluster/apps/{failed}/appattempts/{failed_attempt}
PUBLIC GET    /ws/v1/cluster/apps/{failed}/appattempts/{failed_attempt}/containers
PUBLIC GET    /ws/v1/cluster/apps/{failed}/appattempts/{failed_attempt}/containers/{failed_container}
OWNER  POST   /ws/v1/cluster/containers/{container}/signal/GRACEFUL_SHUTDOWN
PUBLIC GET    /ws/v1/cluster/get-node-labels
PUBLIC GET    /ws/v1/cluster/get-node-to-labels
PUBLIC GET    /ws/v1/cluster/label-mappings
PUBLIC GET    /ws/v1/cluster/nodes/busy:0/get-labels
ADMIN  POST   /ws/v1/cluster/add-node-labels  {"nodeLabelInfo": {"name": "new"}}
ADMIN  POST   /ws/v1/cluster/remove-node-labels?labels=spare
ADMIN  POST   /ws/v1/cluster/replace-node-to-labels  {"nodeToLabels": {"nodeId": "idle:0"}}
ADMIN  POST   /ws/v1/cluster/nodes/idle:0/replace-labels?labels=spare
ANYONE GET    /node/containerlogs/{container}/alice

JOIN   POST   /agent/join  {"name": "new", "instance": "new"}
NODE   POST   /agent/sync  {}
HOST   GET    /agent/files/{digest}
HOST   PUT    /agent/files/{digest_of_braces}  {}

ANYONE GET    /login/
ANYONE POST   /login/
ANYONE GET    /login/{invitation}/
ANYONE POST   /login/{invitation}/
USER   POST   /logout/
USER   GET    /account/
USER   POST   /account/
USER   GET    /account/password/
USER   POST   /account/password/
SELF   GET    /account/tokens/{token}/revoke/
SELF   POST   /account/tokens/{token}/revoke/
PUBLIC GET    /
PUBLIC GET    /cluster
PUBLIC GET    /cluster/cluster
PUBLIC GET    /cluster/submit
PUBLIC GET    /cluster/search?q={cluster}
PUBLIC GET    /cluster/apps
PUBLIC GET    /cluster/apps/FAILED
PUBLIC GET    /cluster/app/{application}
PUBLIC GET    /cluster/app/{failed}
PUBLIC GET    /cluster/app/{held}
PUBLIC GET    /cluster/appattempt/{failed_attempt}
PUBLIC GET    /cluster/container/{failed_container}
OWNER  GET    /cluster/container/{failed_container}/output
OWNER  GET    /cluster/container/{failed_container}/download
OWNER  GET    /cluster/result/{result}
PUBLIC GET    /cluster/job-clusters
PUBLIC GET    /cluster/job-clusters/{cluster}
USER   GET    /cluster/jobs/release?ids={cluster}
OWNER  POST   /cluster/jobs/release?ids={cluster}
PUBLIC GET    /cluster/usage
PUBLIC GET    /cluster/usage.csv
PUBLIC GET    /cluster/nodes
PUBLIC GET    /cluster/nodes/RUNNING
PUBLIC GET    /cluster/nodelabels
PUBLIC GET    /cluster/node/busy
ADMIN  GET    /cluster/node/busy/drain
ADMIN  POST   /cluster/node/busy/drain
ADMIN  GET    /cluster/node/busy/resume
ADMIN  POST   /cluster/node/busy/resume
PUBLIC GET    /cluster/scheduler
PUBLIC GET    /cluster/queue
PUBLIC GET    /cluster/queue/root.default
"""

# These only say that there is no such route, whoever asks and however.
NOT_FOUND_PATHS = ["/api/v1/nothing", "/ws/v1/nothing"]
