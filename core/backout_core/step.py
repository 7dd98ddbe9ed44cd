"""A step declared apart from any script, and the marker for a step that changed nothing."""

from collections.abc import Callable, Iterable
from typing import Any, Generic, Literal

from attrs import frozen
from typing_extensions import TypeVar

from backout_core.cache import Cache, CacheStore
from backout_core.checks import Duration
from backout_core.contexts import CleanupContext, GuardContext, RollbackContext, StepContext
from backout_core.declarations import StepSpec, declare_step
from backout_core.retry import Retry

In_contra = TypeVar("In_contra", contravariant=True, default=Any)
Needs_contra = TypeVar("Needs_contra", contravariant=True, default=Any)
Gives_co = TypeVar("Gives_co", covariant=True, default=Any)
Value_co = TypeVar("Value_co", covariant=True, default=None)


@frozen
class Unchanged(Generic[Value_co]):
    """Returned by a handler that found its work already done: the step succeeds, and has nothing to undo."""

    value: Value_co = None  # type: ignore[assignment]


@frozen(init=False)
class Step(Generic[In_contra, Needs_contra, Gives_co]):
    """A step for `Script.add`, with the options of `Script.add_step`.

    `Needs` is a TypedDict of the keys it reads. `Gives`, of the keys it adds, is written only in an annotation.
    """

    spec: StepSpec

    def __init__(
        self,
        name: str,
        handler: Callable[[StepContext[In_contra, Any]], object],
        *,
        description: str = "",
        provides: str | Literal[False] | None = None,
        rollback: Callable[[RollbackContext[In_contra, Any, Any]], object] | None = None,
        rollback_keys: Iterable[str] | None = None,
        clean: Iterable[str] | None = None,
        when: Callable[[GuardContext[In_contra, Any]], object] | None = None,
        cache: Cache | CacheStore | None = None,
        retry: Retry | None = None,
        timeout: Duration | None = None,
        cleanup: Callable[[CleanupContext[In_contra, Any]], object] | None = None,
        rollback_retry: Retry | None = None,
        rollback_timeout: Duration | None = None,
    ) -> None:
        spec = declare_step(
            name,
            handler,
            description=description,
            provides=provides,
            rollback=rollback,
            rollback_keys=rollback_keys,
            clean=clean,
            when=when,
            cache=cache,
            retry=retry,
            timeout=timeout,
            cleanup=cleanup,
            rollback_retry=rollback_retry,
            rollback_timeout=rollback_timeout,
        )
        object.__setattr__(self, "spec", spec)

    @property
    def name(self) -> str:
        return self.spec.name
