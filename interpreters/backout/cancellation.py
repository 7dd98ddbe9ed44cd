"""The cancel token."""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from queue import Empty, SimpleQueue
from threading import TIMEOUT_MAX

from backout_core import contexts
from backout_core.errors import ScriptAbortedError
from backout_core.text import message_of

Callback = Callable[[], object]


class _Latch:
    """Happens once. It takes no lock, because a signal handler may fire it in the middle of any of its methods."""

    __slots__ = ("_callbacks", "fired")

    def __init__(self) -> None:
        self.fired: list[object] = []
        self._callbacks: dict[object, Callback] = {}

    def fire(self, reason: object) -> None:
        if not self.fired:
            self.fired.append(reason)
        for handle in self._callbacks.copy():
            self._call(handle)

    def watch(self, callback: Callback) -> Callable[[], None]:
        handle = object()
        self._callbacks[handle] = callback
        if self.fired:
            self._call(handle)

        def withdraw() -> None:
            self._callbacks.pop(handle, None)

        return withdraw

    def _call(self, handle: object) -> None:
        # Whoever pops a callback calls it, so it runs once however many threads race here.
        callback = self._callbacks.pop(handle, None)
        try:
            if callback is not None:
                callback()
        except Exception:
            import logging

            logging.getLogger("backout").exception("a cancel callback failed")


class CancelToken(contexts.CancelToken):
    """A request to stop, which any thread or signal handler may make."""

    __slots__ = ("__weakref__", "_abandon", "_cancel")

    def __init__(self) -> None:
        self._cancel, self._abandon = _Latch(), _Latch()

    def cancel(self, reason: object = None) -> None:
        self._cancel.fire(reason)

    def abandon(self) -> None:
        self._cancel.fire("abandoned")
        self._abandon.fire(None)

    @property
    def cancelled(self) -> bool:
        return bool(self._cancel.fired)

    @property
    def reason(self) -> object:
        return self._cancel.fired[0] if self._cancel.fired else None

    def wait(self, seconds: float | timedelta | None = None) -> bool:
        limit = seconds.total_seconds() if isinstance(seconds, timedelta) else seconds
        woken: SimpleQueue[None] = SimpleQueue()
        withdraw = self.on_cancel(lambda: woken.put(None))
        try:
            with suppress(Empty):
                woken.get(timeout=None if limit is None or limit > TIMEOUT_MAX / 2 else max(0.0, limit))
        finally:
            withdraw()
        return self.cancelled

    def raise_if_cancelled(self) -> None:
        if self.cancelled:
            raise ScriptAbortedError(reason_of(self))

    def on_cancel(self, callback: Callback) -> Callable[[], None]:
        return self._cancel.watch(callback)

    def on_abandon(self, callback: Callback) -> Callable[[], None]:
        return self._abandon.watch(callback)

    def __repr__(self) -> str:
        return f"<CancelToken {f'cancelled: {reason_of(self)}' if self.cancelled else 'not cancelled'}>"


def reason_of(token: contexts.CancelToken) -> str:
    reason = token.reason
    text = message_of(reason) if isinstance(reason, BaseException) else "" if reason is None else str(reason)
    return text or "cancelled"
