"""The plugin's error codes."""

from mypy.errorcodes import ErrorCode


def _code(name: str, description: str) -> ErrorCode:
    return ErrorCode(f"backout-{name}", description, "backout")


UNKNOWN_KEY = _code("unknown-key", "A key is not in the context")
ROLLBACK_KEYS = _code("rollback-keys", "A rollback reads a key outside its rollback_keys")
RESERVED_KEY = _code("reserved-key", "A key that a rollback reserved is cleaned")
OPTIONAL_KEY = _code("optional-key", "A key that may be absent is used without a check")
UNMET_NEEDS = _code("unmet-needs", "A function, step or mounted script does not get what it declares")
COMPUTED_KEY = _code("computed-key", "A key is not known until run time")
UNKNOWN_OUTPUT = _code("unknown-output", "A mapping whose keys are unknown is merged into the context")
BRANCH_SHAPE = _code("branch-shape", "The arms of a branch give different keys")
INPUT = _code("input", "An input is of the wrong type")
UNKNOWN_FLAG = _code("unknown-flag", "A flag is not defined")
UNKNOWN_SLOT = _code("unknown-slot", "A cache slot is not declared before the step")
SLOT_VALUE = _code("slot-value", "A value does not fit the cache slot that it is written to")
