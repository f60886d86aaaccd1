"""Carries calls from forked children to their parent, and the answers back.

The parent and all its descendants share one socket pair, which has no name that another process could connect to.
A child makes a private connection by sending one end of a new pair through it. No child keeps the parent's end of any
socket, so the death of the parent shows as the end of every connection.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import pickle
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from multiprocessing.connection import Connection, wait
from queue import SimpleQueue
from typing import Any

from ...protos.errors import JobError

_CHECK_EVERY_S = 1
_PARENT_GONE = (
    "this forked process reaches the table's shards through its parent, which has ended or left Ray; "
    "keep the parent's Cluster open until its children have finished"
)

_own_ends: set[Connection | socket.socket] = set()  # which a forked child closes
_no_fork = threading.RLock()  # held while `_own_ends` does not match what is open


class _Channel:
    """A connection that carries numbered messages. Threads of its own read and write, so `send` never blocks."""

    def __init__(self, descriptor: int) -> None:
        """Hold `_no_fork`, from before the descriptor was opened."""
        self._connection = Connection(descriptor)
        self._outbox: SimpleQueue[tuple[int, bytes] | None] = SimpleQueue()
        _own_ends.add(self._connection)

    def start(self, on_message: Callable[[int, bytes], None], on_end: Callable[[], None] = lambda: None) -> None:
        threading.Thread(target=self._read, args=(on_message, on_end), name="rayps-relay", daemon=True).start()

    def send(self, number: int, message: bytes) -> None:
        self._outbox.put((number, message))

    def _read(self, on_message: Callable[[int, bytes], None], on_end: Callable[[], None]) -> None:
        writer = threading.Thread(target=self._write, name="rayps-relay", daemon=True)
        try:
            writer.start()
            with contextlib.suppress(EOFError, OSError):
                while True:
                    number = self._connection.recv()
                    on_message(number, self._connection.recv_bytes())
        finally:
            on_end()
            self._outbox.put(None)
            if writer.is_alive():
                writer.join()
            with _no_fork:
                _own_ends.remove(self._connection)
                self._connection.close()

    def _write(self) -> None:
        with contextlib.suppress(OSError):  # the other side has gone, which the reader sees too
            for number, message in iter(self._outbox.get, None):
                self._connection.send(number)
                self._connection.send_bytes(message)


class RelayServer:
    """The parent's side. `call` starts a child's call; `is_working` says whether calls can still be answered."""

    def __init__(self, call: Callable[..., Future[Any]], is_working: Callable[[], bool]) -> None:
        self._call = call
        self._is_working = is_working
        self._unanswered: dict[tuple[_Channel, int], bool] = {}
        with _no_fork:
            self._listener, self.socket_for_children = socket.socketpair()
            _own_ends.add(self._listener)
        threading.Thread(target=self._listen, name="rayps-relay", daemon=True).start()

    def _listen(self) -> None:
        while True:
            if wait([self._listener], _CHECK_EVERY_S):
                self._accept()
            if self._unanswered and not self._is_working():
                for channel, number in self._unanswered.copy():
                    self._answer(channel, number, None, JobError(_PARENT_GONE))

    def _accept(self) -> None:
        with _no_fork:
            _, descriptors, _, _ = socket.recv_fds(self._listener, 1, 1)
            for descriptor in descriptors:  # none if this process has too many open files; the child sees the end
                os.set_inheritable(descriptor, False)
                channel = _Channel(descriptor)
                channel.start(partial(self._begin, channel))

    def _begin(self, channel: _Channel, number: int, request: bytes) -> None:
        self._unanswered[channel, number] = True
        try:
            if not self._is_working():
                raise JobError(_PARENT_GONE)
            future = self._call(*pickle.loads(request))
        except Exception as error:
            self._answer(channel, number, None, error)
        else:
            future.add_done_callback(partial(self._finish, channel, number))

    def _finish(self, channel: _Channel, number: int, future: Future[Any]) -> None:
        error = future.exception()
        self._answer(channel, number, future.result() if error is None else None, error)

    def _answer(self, channel: _Channel, number: int, value: Any, error: BaseException | None) -> None:
        if not self._unanswered.pop((channel, number), False):
            return
        try:
            reply = pickle.dumps((value, error))
        except Exception as failure:
            reply = pickle.dumps((None, JobError(f"the parent process cannot pass on an answer: {error or failure}")))
        channel.send(number, reply)


class RelayClient:
    """One child's side. It connects at its first call. Threads may share it."""

    def __init__(self, socket_to_parent: socket.socket) -> None:
        self.socket_to_parent = socket_to_parent
        self._lock = threading.Lock()
        self._channel: _Channel | None = None
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[Any]] = {}

    def call(self, *arguments: Any) -> Future[Any]:
        """Have the parent start a call. This, or else the future, raises JobError if the parent has gone."""
        request = pickle.dumps(arguments)
        future: Future[Any] = Future()
        with self._lock:
            if self._channel is None:
                self._channel = self._connect()
            number = next(self._numbers)
            self._waiting[number] = future
            self._channel.send(number, request)
        return future

    def _connect(self) -> _Channel:
        with _no_fork:
            ours, theirs = socket.socketpair()
            with ours, theirs:
                for end in (ours, theirs):
                    end.setblocking(True)  # whatever socket.setdefaulttimeout says
                try:
                    socket.send_fds(self.socket_to_parent, [b"+"], [theirs.fileno()])
                except OSError:
                    raise JobError(_PARENT_GONE) from None
                channel = _Channel(ours.detach())
        channel.start(self._receive, self._fail_all)
        return channel

    def _receive(self, number: int, reply: bytes) -> None:
        future = self._waiting.pop(number)
        try:
            value, error = pickle.loads(reply)
        except Exception as failure:
            value = None
            error = failure
        if error is None:
            future.set_result(value)
        else:
            future.set_exception(error)

    def _fail_all(self) -> None:
        with self._lock:
            self._channel = None
            while self._waiting:
                self._waiting.popitem()[1].set_exception(JobError(_PARENT_GONE))


def _after_fork_in_child() -> None:
    while _own_ends:
        _own_ends.pop().close()
    _no_fork.release()


os.register_at_fork(before=_no_fork.acquire, after_in_parent=_no_fork.release, after_in_child=_after_fork_in_child)
