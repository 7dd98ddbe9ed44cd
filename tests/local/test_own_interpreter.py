"""An interpreter with threads and timeouts, written as the manual describes, from public names alone."""

import asyncio
import threading
from queue import SimpleQueue

from backout import StepTimeoutError, run, run_async
from backout.machine import Call, Execution, Overdue, Stop
from engines import PATIENCE, report, started


class ThreadForEachCall:
    def execute(self, plan, input, options):
        outcomes = SimpleQueue()
        with Execution(plan, input, options, width=4) as execution:
            effects = execution.start()
            while not execution.finished:
                for effect in effects:
                    if isinstance(effect, Call):
                        threading.Thread(target=lambda call=effect: outcomes.put(execution.perform(call))).start()
                        if effect.timeout is not None:
                            threading.Timer(effect.timeout, outcomes.put, [Overdue(effect, execution.now())]).start()
                    elif isinstance(effect, Stop):
                        execution.stop(effect)
                effects = execution.feed(outcomes.get(timeout=PATIENCE))
            return execution.result()


def test_it_gets_the_rules_for_nothing(log):
    script = started(log, "a").add_phase("P", parallel=True)
    script = script.add_step("b", lambda s: asyncio.sleep(0.01)).add_step("c", lambda s: asyncio.sleep(0.01))
    script = script.add_step("d", lambda s: log.append(s.signal.wait(PATIENCE)), timeout=0.2, cleanup=lambda c: None)
    for result in (
        run(script, interpreter=ThreadForEachCall(), silent=True),
        asyncio.run(run_async(script, interpreter=ThreadForEachCall())),
    ):
        assert isinstance(result.error, StepTimeoutError) and not report(result, "d").in_doubt
    assert log == ["a", True, "-a"] * 2
