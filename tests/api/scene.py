"""A cluster with one of everything, and every kind of caller."""

import hashlib
import io
import re

from django.db import connection, transaction
from django.test import Client, override_settings
from django.utils import timezone

from clustermgr.accounts import tokens, users
from clustermgr.accounts.models import Token
from clustermgr.control import actions, dags, job_tokens
from clustermgr.core.dags import NewDag
from clustermgr.core.messages import ResultFile
from clustermgr.core.specs import Input, Submission
from clustermgr.core.states import Ending
from clustermgr.schedules import keeping
from jobs import files, output, selection
from jobs.models import Result
from nodes import labels
from nodes.models import Installation, Node
from scheduler.models import Queue
from scheduler.models.settings import raise_revision
from tests.pool import only

# In everything that is the owner's and the administrators' alone.
PRIVATE = "xyzzy"
_WRITE = re.compile(r'(?:INSERT INTO|DELETE FROM|(?:^|\()\s*UPDATE) "?(\w+)', re.MULTILINE)


class Scene:
    """Alice's job cluster: one job runs on the node "busy", one has failed, one is held."""

    def __init__(self, pool):
        self.client = Client(raise_request_exception=False)
        digest = hashlib.sha256(PRIVATE.encode()).hexdigest()
        files.store(digest, io.BytesIO(PRIVATE.encode()), pool.alice)
        host = self.host = pool.add_node("busy")
        cluster = pool.submit(
            *("/bin/train", PRIVATE),
            env={"KEY": PRIVATE},
            variables=["rate"],
            items=[[PRIVATE]] * 3,
            host="busy",
            inputs=[Input(name=PRIVATE, digest=digest)],
        )
        running, failed, held = cluster.jobs.order_by("index")
        actions.hold(only(held), pool.alice, PRIVATE)
        pool.schedule()
        host.write(failed, PRIVATE.encode())
        results = [ResultFile(PRIVATE, digest)]
        host.end(failed, None, Ending.CANNOT_START, message=PRIVATE, results=results)
        labels.add("spare")
        Node.objects.filter(pk=pool.add_node("drained").node.pk).update(drained_at=timezone.now())
        carol = users.add("carol")
        carol.set_password("carol's password")
        carol.save()
        stamp = Installation.load().stamp
        address = pool.alice.addresses.create(url="alice@lab.test", label="a")
        dag = NewDag(name="flow.dag", folder=f"/{PRIVATE}", host="head", nodes=["A"])
        self.names = {
            "schedule": keeping.add(
                "0 3 * * *", "UTC", Submission(command=["x", PRIVATE]), pool.alice
            ).schedule.pk,
            "dag": dags.store(dag, pool.alice, "")[0].pk,
            "address": address.pk,
            "message": address.message_set.create(user=pool.alice, label="a", subject=PRIVATE).pk,
            "cluster": cluster.pk,
            "application": selection.yarn_id(running, stamp),
            "attempt": selection.yarn_id(running.attempts.get(), stamp),
            "container": selection.yarn_id(output.latest_container(running), stamp),
            "failed": selection.yarn_id(failed, stamp),
            "failed_attempt": selection.yarn_id(failed.attempts.get(), stamp),
            "failed_container": selection.yarn_id(output.latest_container(failed), stamp),
            "held": selection.yarn_id(held, stamp),
            "result": Result.objects.get().pk,
            "digest": digest,
            "digest_of_braces": hashlib.sha256(b"{}").hexdigest(),
            "token": tokens.issue(user=pool.alice).token.pk,
            "invitation": users.one_time_secret(carol).secret,
        }
        self.secrets = {
            "host's token": host.token,
            "another node's token": pool.add_node("idle").token,
            "join token": tokens.issue(Token.Kind.JOIN).secret,
            "invitation": users.one_time_secret(pool.admin).secret,
            "disabled user's token": tokens.issue(
                user=pool.user("gone", is_active=False, is_superuser=True)
            ).secret,
        }
        self.sessions, self._savepoint = {}, None
        people = {"owner": pool.alice, "admin": pool.admin, "another user": pool.user("bob")}
        people["queue manager"] = pool.user("maya")
        for name, user in people.items():
            self._admit(name, user)
        Queue.objects.filter(path="root").update(administer_users=["maya", "mo"])
        raise_revision()
        jobs = {"owner's job": running, "ended job": failed}
        jobs["admin's job"] = pool.submit_job(owner=pool.admin, host="busy")
        jobs["queue manager's job"] = pool.submit_job(owner=pool.user("mo"), host="busy")
        pool.schedule()
        for name, job in jobs.items():
            self.secrets[name] = job_tokens.secret_for(job.attempts.get().pk, Installation.load())
        for secret in self.secrets.values():
            tokens.find(secret)  # so that noting its first use is not taken for a write

    def _admit(self, name, user):
        user.set_unusable_password()
        user.save()
        self.secrets[f"{name}'s token"] = tokens.issue(user=user).secret
        self.secrets[f"{name}'s read-only token"] = tokens.issue(user=user, read_only=True).secret
        self.client.cookies.clear()
        self.client.force_login(user)
        self.sessions[f"{name}'s login"] = self.client.session.session_key

    def fill(self, text):
        return re.sub(r"\{(\w+)\}", lambda match: str(self.names[match[1]]), text)

    def headers(self, caller):
        if caller in self.sessions:
            return {"Cookie": f"sessionid={self.sessions[caller]}"}
        return {"Authorization": f"Bearer {self.secrets[caller]}"} if caller in self.secrets else {}

    def call(self, caller, method, path, body=""):
        """The response, with `shown` and the tables that it `wrote`. Its changes are undone."""
        self.client.cookies.clear()
        self._savepoint = self._savepoint or transaction.savepoint()
        statements = []

        def record(execute, statement, *arguments):
            statements.append(statement)
            return execute(statement, *arguments)

        is_form = re.match(r"\w+=", body)
        kind = "application/x-www-form-urlencoded" if is_form else "application/json"
        public_read = override_settings(PUBLIC_READ=caller == "monitor")
        with public_read, connection.execute_wrapper(record):
            response = self.client.generic(
                method, self.fill(path), self.fill(body), kind, headers=self.headers(caller)
            )
            response.shown = response.getvalue().decode()
        response.wrote = {table for text in statements for table in _WRITE.findall(text)}
        # Most calls are refused, and a savepoint for each would double their trips to PostgreSQL.
        if response.wrote or response.status_code not in (401, 403):
            transaction.set_rollback(False)
            transaction.savepoint_rollback(self._savepoint)
        return response
