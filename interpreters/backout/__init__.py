"""Run steps and, when one fails, undo the finished ones in reverse."""

from backout.running import dry_run, run, run_async
from backout_core.cache import Cache, CacheEntry
from backout_core.contexts import CleanupContext, GuardContext, RollbackContext, StaleContext, StepContext
from backout_core.plan import Plan
from backout_core.planner import plan
from backout_core.results import Failed, RunResult, Succeeded
from backout_core.retry import Retry
from backout_core.script import Script
from backout_core.step import Step, Unchanged

__all__ = [
    "Cache",
    "CacheEntry",
    "CleanupContext",
    "Failed",
    "GuardContext",
    "Plan",
    "Retry",
    "RollbackContext",
    "RunResult",
    "Script",
    "StaleContext",
    "Step",
    "StepContext",
    "Succeeded",
    "Unchanged",
    "dry_run",
    "plan",
    "run",
    "run_async",
]
