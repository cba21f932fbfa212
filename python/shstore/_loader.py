"""Batches from a Lua loader, as arrays."""

import operator
import os
import threading
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self, SupportsIndex

from ._native import Channel
from ._server import Error, Server
from ._types import Tensors


@dataclass
class Place:
    """How far a loader has got. Its epochs and its finalizer see this, and not the loader."""

    next_epoch: int = 1
    # The state after the last batch that was delivered, or why there is none. Lua is further on.
    state: dict[str, Any] | bytes = b""
    # Those of the epoch under way.
    batches: Channel | None = None
    length: int | bytes = 0

    def note(self, state: dict[str, Any] | bytes | int) -> None:
        """Takes a state, or only its new `batch`."""
        if not isinstance(state, int):
            self.state = state
        elif isinstance(self.state, dict):
            self.state["batch"] = state

    def end_epoch(self) -> None:
        batches = self.batches
        if batches is not None:
            batches.close()
            self.batches = None


def _close(server: Server, place: Place) -> None:
    if server.is_ours:
        server.stop_requests()
        place.end_epoch()
        server.wait()


class Loader:
    """Runs a Lua file, which gets `args` as `...` and returns the options of `shstore.loader`.

    Iterating gives one epoch. The arrays of a batch are the memory that the workers filled, which
    is recycled when the last of them is dropped.
    """

    __module__ = "shstore"

    def __init__(
        self, script: str | os.PathLike[str], *args: object, tensors: Tensors = "numpy"
    ) -> None:
        path = os.path.abspath(script)
        open(path, "rb").close()
        Channel(1, tensors=tensors)  # Refuses a wrong `tensors` before any work is done.
        self._tensors = tensors
        self._place = Place()
        self._server = Server()
        self._finalizer = weakref.finalize(self, _close, self._server, self._place)
        try:
            started = self._server.call("start", os.fsencode(path), len(args), *args)
        except BaseException:
            self._server.kill()
            self.close()
            raise
        self._room: int = started["room"]
        self._value_fields = [name.decode(errors="surrogateescape") for name in started["values"]]
        self._go_to(started)

    def _go_to(self, reply: dict[str, Any]) -> None:
        self._place.next_epoch, self._place.state = reply["epoch"], reply["state"]

    def _end_epoch(self) -> None:
        self._server.check()
        self._place.end_epoch()

    def __iter__(self) -> Iterator[Any]:
        """Begins the next epoch, and ends an unfinished one."""
        place = self._place
        self._end_epoch()
        plan = self._server.call("plan", place.next_epoch)
        batches = Channel(self._room, tensors=self._tensors)
        epoch = Epoch(self, batches)
        place.batches, place.length, place.state = batches, plan["length"], plan["state"]
        self._server.request("run", batches, place.next_epoch)
        place.next_epoch += 1
        return epoch

    def __len__(self) -> int:
        """This rank's batches in the epoch under way, or else in the next."""
        place = self._place
        if place.batches is not None:
            length = place.length
        else:
            length = self._server.call("plan", place.next_epoch)["length"]
        if isinstance(length, bytes):
            raise TypeError(length.decode())
        return length

    def __bool__(self) -> bool:
        return True

    def set_epoch(self, epoch: SupportsIndex) -> None:
        """Chooses the next epoch, and ends an unfinished one. Lua gets the number as it is."""
        number = operator.index(epoch)
        if number < 0:
            raise ValueError(f"epoch must be at least 0, got {number}")
        self._end_epoch()
        self._go_to(self._server.call("plan", number))

    def state_dict(self) -> dict[str, Any]:
        """Plain numbers, with the `epoch` and the `batch` that come after the last delivered."""
        state = self._place.state
        if isinstance(state, bytes):
            raise Error(state.decode())
        return dict(state)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next loop go on from a state. The workers start again."""
        if not isinstance(state, Mapping):
            raise TypeError(f"state must be from state_dict, got a {type(state).__name__}")
        self._end_epoch()
        self._go_to(self._server.call("resume", state))

    def close(self) -> None:
        """Ends the Lua side. Delivered batches and `state_dict` stay valid. Repeatable."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError(
            "a Loader cannot be pickled: save its state_dict, or make one in each process"
        )


class Epoch:
    """The iterator of one epoch. It keeps its loader alive, and threads may share it."""

    def __init__(self, loader: Loader, batches: Channel) -> None:
        self._loader, self._server, self._place = loader, loader._server, loader._place
        self._batches = batches
        self._lock = threading.Lock()
        self._is_over = False
        self._failure = "the epoch was ended by a later one: a loader runs one at a time"

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if not (self._server.is_ours or self._is_over):
            self._server.check()  # Before the lock, which a fork may have left held.
        with self._lock:
            if self._is_over:
                raise StopIteration
            reply = self._receive()
            self._place.note(reply[0])
            if len(reply) == 1:
                self._is_over = True
                self._place.end_epoch()
                raise StopIteration
        _, rows, batch = reply
        # Lua's table has no entry for a sample whose value is nil.
        for name in self._loader._value_fields:
            batch[name] = _as_list(batch[name], rows)
        return batch

    def _receive(self) -> Any:
        if self._place.batches is self._batches:
            try:
                reply = self._server.receive(self._batches)
            except Error as error:
                self._failure = str(error)
                self._end()
                raise
            if self._place.batches is self._batches:
                return reply
        self._server.check()
        raise Error(self._failure)

    def _end(self) -> None:
        if self._place.batches is self._batches and self._server.is_ours:
            self._place.end_epoch()

    __del__ = _end


def _as_list(values: list[Any] | dict[int, Any], rows: int) -> list[Any]:
    if isinstance(values, dict):
        return [values.get(row + 1) for row in range(rows)]
    return values + [None] * (rows - len(values))
