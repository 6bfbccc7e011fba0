"""The body of the server process."""

import asyncio
import logging
import os
import resource
import socket
from contextlib import suppress
from typing import cast

import uvicorn

from clustermgr.core.units import plural
from clustermgr.launcher import django_project, environment
from clustermgr.launcher.address import BACKLOG, Address

logger = logging.getLogger("server")

# Longer than the longest heartbeat, so that an agent keeps its connection.
KEEP_ALIVE_SECONDS = 90
SHUTDOWN_SECONDS = 5


class _Uvicorn(uvicorn.Server):
    left_requests = False

    def stop(self) -> None:
        self.should_exit = True

    async def main_loop(self) -> None:
        """uvicorn's own wakes ten times a second, which is half of what an idle server costs."""
        told_to_stop = asyncio.Event()
        for number in django_project.STOP_SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, told_to_stop.set)
        while not (told_to_stop.is_set() or await self.on_tick(0)):  # which renews the Date header
            with suppress(TimeoutError):
                await asyncio.wait_for(told_to_stop.wait(), 1)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        from clustermgr.site.serving import Server

        cast(Server, self.config.app).stop_waiting()
        try:
            await asyncio.wait_for(super().shutdown(sockets), SHUTDOWN_SECONDS)
        except TimeoutError:
            self._hang_up()

    def _hang_up(self) -> None:
        """uvicorn would answer 500, which no client repeats. A cut connection they all do."""
        self.left_requests = True
        logger.warning(
            "Stopping with %s unanswered.", plural(len(self.server_state.tasks), "request")
        )
        logging.disable()  # whatever fails from here on fails because it is cut short
        for connection in list(self.server_state.connections):
            connection.transport.abort()


def serve(listener: socket.socket, address: Address, *, is_shared: bool = False) -> None:
    os.environ.update(address.environment)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # a socket for each agent
    with django_project.entered():
        from django.urls import get_resolver

        from clustermgr.asgi import application
        from clustermgr.control import frozen_servers
        from clustermgr.launcher import login_listener, old_code, schema
        from clustermgr.tunnels import relay

        applied = schema.migrate()
        frozen_servers.sign()  # only now: a migration may be silent for long
        get_resolver().check()  # loads every view now, rather than under the first request
        if path := environment.login_socket():
            login_listener.start(path)
        application.shares_socket = is_shared
        django_project.set_start_up_aside()
        certificate = address.certificate
        config = uvicorn.Config(
            application,
            backlog=BACKLOG,
            lifespan="on",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=certificate is None and address.url.startswith("https:"),
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            ssl_certfile=certificate.file if certificate else None,
            ssl_keyfile=certificate.key if certificate else None,
            **relay.UVICORN_OPTIONS,
        )
        logger.info("Serving %s.", address.url)
        server = _Uvicorn(config)
        with old_code.stopped_by_migrations(applied, server.stop):
            server.run([listener])
            if server.left_requests:  # whose threads may wait for a lock, and keep us from exiting
                frozen_servers.disconnect_this_one()
