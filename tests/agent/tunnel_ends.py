"""A client's end of a tunnel, with no server or WebSocket between it and the keeper."""

import msgspec

from clustermgr.agent.keeper.wire import Channel
from clustermgr.core.frames import Exit, Frame, Open, Problem, Purpose, Ready, pack
from clustermgr.core.messages import Call
from tests.agent.machine import PATIENCE_SECONDS


class Frames:
    def decode(self, payload):
        return Frame(payload[0]), bytes(payload[1:])


class TunnelEnd:
    def __init__(self, job, purpose=Purpose.EXEC, port=None, **request):
        job.machine.wait_for(lambda: job.report and job.report.started_at)
        call = Call(id="", container=job.container, purpose=purpose, port=port, url="")
        self.socket = job.machine.executor.keepers.open_tunnel(call)
        self.socket.settimeout(PATIENCE_SECONDS)
        self._channel = Channel(self.socket, Frames())
        self.output, self.errors = bytearray(), bytearray()
        self.ready = self.last = None
        self.output_has_ended = False
        self.send(Frame.OPEN, Open(**request))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def send(self, kind, data=b""):
        self._channel.send_encoded(pack(kind, data))
        return self

    def type(self, keys):
        return self.send(Frame.INPUT, keys.encode())

    def until(self, condition):
        while not condition():
            assert self.last is None, (self.last, self.output, self.errors)
            self._receive()
        return self

    def shows(self, text):
        return self.until(lambda: text.encode() in self.output)

    def end(self):
        """Its Exit or its Problem."""
        return self.until(lambda: self.last).last

    def _receive(self):
        kind, data = self._channel.receive_one()
        if kind in (Frame.OUTPUT, Frame.ERROR_OUTPUT):
            (self.output if kind is Frame.OUTPUT else self.errors).extend(data)
        elif kind is Frame.READY:
            self.ready = msgspec.json.decode(data, type=Ready)
        elif kind is Frame.END_OF_OUTPUT:
            self.output_has_ended = True
        else:
            self.last = msgspec.json.decode(data, type=Exit if kind is Frame.EXIT else Problem)
