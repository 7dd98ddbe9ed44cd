"""The machine: `(state, outcome) -> (state, effects, events)`.

What it keeps true, whatever the order of outcomes:

- A step is completed exactly when the machine heard, while still waiting, that its handler returned.
- Nothing is undone while a try or a cleanup is awaited. Undos run one at a time, newest step first.
- Each completed step with a rollback ends up undone, failed to undo, owed, or left in place with a reason.
- A try that was cut off leaves its step in doubt, unless a cleanup succeeded after the try ended.
- No try starts once the run is cancelled or has failed.
- An outcome that is no longer awaited changes no decision.
- Until it is finished, the machine awaits at least one effect.

The same outcomes always give the same state, which is how a journal is replayed.
"""

from backout_core.machine.dispatch import Transition, advance, start
from backout_core.machine.ending import Ending, ending
from backout_core.machine.state import Settings, State

__all__ = ["Ending", "Settings", "State", "Transition", "advance", "ending", "start"]
