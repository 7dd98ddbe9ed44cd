import pytest

from backout import Script, UsageError, run
from backout_core.events import Progressed, TaskChanged
from engines import Events, fail


def told(handler, kind):
    events = Events()
    run(Script("s").add_step("go", handler), reporter=events)
    return events.of(kind)


def test_reporters_hear_of_few_of_many_updates_but_of_the_first_and_the_last():
    def count(s):
        with s.progress(20_000, "rows") as bar:
            for _ in range(19_999):
                bar.advance()
        bar.advance()

    heard = told(count, Progressed)
    assert 100 <= len(heard) < 2000
    assert [(event.completed, event.done) for event in (heard[0], heard[-1])] == [(0, False), (19_999, True)]


def test_a_total_can_be_learned_late_and_a_negative_one_is_unknown():
    heard = told(lambda s: s.progress(-1).update(1, total=1000), Progressed)
    assert [event.total for event in heard] == [None, 1000]


@pytest.mark.parametrize("amount", ["3", None, float("nan")])
def test_progress_that_is_no_number_is_refused(amount):
    error = run(Script("s").add_step("go", lambda s: s.progress(3).advance(amount)), silent=True).error
    assert isinstance(error, UsageError)
    assert "give a finite number" in str(error)


def test_a_task_follows_its_block_unless_the_block_settles_it():
    def work(s):
        tasks = s.tasks(["a", "b", "c", "d"])
        with tasks["a"]:
            pass
        with tasks["b"] as task:
            task.skip()
        with tasks["c"]:
            fail(s)

    states = {event.label: event.state for event in told(work, TaskChanged)}
    assert states == {"a": "done", "b": "skipped", "c": "failed", "d": "pending"}
