"""Finding a stored class's module again."""

import sys
from pathlib import PurePath


def loaded_as(module: str) -> str:
    """`__main__`, if this module is the program itself. Importing it would make strangers of its classes."""
    file = getattr(sys.modules.get("__main__"), "__file__", None)
    if module in sys.modules or file is None:
        return module
    parts = tuple(module.split("."))
    return "__main__" if PurePath(file).with_suffix("").parts[-len(parts) :] == parts else module
