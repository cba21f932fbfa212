from typing import Any, final

from ._types import Tensors

VERSION: str

@final
class Channel:
    """A bounded queue for many senders and receivers."""

    def __new__(
        cls, capacity: int = 64, name: str | None = None, tensors: Tensors = "numpy"
    ) -> Channel: ...
    def send(self, value: object, timeout: float | None = None) -> None:
        """Waits for room, and queues the value."""
    def receive(self, timeout: float | None = None) -> Any:
        """Waits for the oldest value, and takes it."""
    def close(self) -> None:
        """Ends sending in every process. What is queued can still be received."""
    def fileno(self) -> int:
        """A descriptor that is readable whenever receive(0) may give something."""
    def share(self) -> str:
        """A handle for shstore.open, in any process of this user."""

@final
class Topic:
    """News for any number of readers. It keeps the last values."""

    def __new__(
        cls, keep: int = 1, name: str | None = None, tensors: Tensors = "numpy"
    ) -> Topic: ...
    def publish(self, value: object, /) -> int:
        """Gives the value's number, from 1. It waits for no reader."""
    def latest(self) -> tuple[Any, int]:
        """The newest value and its number."""
    def receive(self, timeout: float | None = None) -> tuple[Any, int]:
        """The oldest kept value that this object has not given yet, and its number."""
    def fileno(self) -> int:
        """A descriptor that is readable whenever receive(0) may give something."""
    def share(self) -> str:
        """A handle for shstore.open, in any process of this user."""

def open(handle_or_name: str | bytes, timeout: float | None = 0, tensors: Tensors = "numpy") -> Any:
    """A storage as an array on the same memory, or a Channel or Topic."""

def new(type: int, shape: tuple[int, ...], name: str | None, tensors: Tensors, /) -> Any: ...
def share(array: object, /) -> str | None: ...
def trim() -> None: ...
