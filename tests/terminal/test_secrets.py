import io
import traceback
from urllib.parse import quote

import pytest

from backout import CancelToken, Retry, Script, run
from backout.reporters import JsonLinesReporter, PlainReporter
from backout_core.events import Logged, RunFinished, TryFailed
from engines import Boom, Events, fail

SECRET = "hunter2 'é\\\"\n second-line"


def ask(s):
    return s.prompt.text("Token?", mask=True)


def told(script, secret=SECRET, **options):
    """The result, the events, and all that any reporter could show."""
    events, stream = Events(), io.StringIO()
    reporters = [events, PlainReporter(stream), JsonLinesReporter(stream)]
    result = run(script, answers={"Token?": secret}, reporter=reporters, **options)
    tracebacks = ["".join(traceback.format_exception(event.error)) for event in events.of(TryFailed)]
    return result, events, "".join([stream.getvalue(), repr(events), *tracebacks])


def test_reporters_are_never_told_a_masked_answer_and_the_caller_still_gets_it():
    token = CancelToken()

    def leak(s):
        secret = s.ctx["token"]
        s.log(secret), s.status([secret]), s.note(quote(secret)), s.progress(1, secret).done()
        s.run_command(["printf", "%s", secret])
        error = Boom("harmless")
        error.add_note(secret)
        raise error from KeyError(secret)

    def undo(r):
        token.cancel(r.output)
        raise Boom(r.output)

    script = (
        Script("s")
        .add_step("ask", ask, provides="token", rollback=undo)
        .add_step("wrap", lambda s: s.task(s.ctx["token"]) and {"config": {"auth": s.ctx["token"]}, "port": 80})
        .add_step("leak", leak, retry=Retry(2), cleanup=leak)
    )
    result, events, shown = told(script, signal=token)
    assert "hunter2" not in shown
    assert "second-line" not in shown
    assert "KeyError: " in shown
    assert "Boom: ********" in shown
    assert "in leak" in shown
    assert events.of(RunFinished)[0].result.ctx == {"token": "********", "config": "********", "port": 80}
    assert result.ctx["token"] == SECRET
    assert result.rollbacks[0].error.args == (SECRET,)


def test_an_error_without_a_secret_reaches_reporters_as_it_is():
    result, events, _ = told(Script("s").add_step("ask", ask).add_step("fail", fail))
    assert events.of(TryFailed)[0].error is result.error


@pytest.mark.parametrize("asker", ["outer", "inner"])
def test_nested_runs_hide_each_others_secrets_and_later_runs_forget_them(asker):
    def chat(name):
        return Script(name).add_step("ask", lambda s: name == asker and ask(s))

    def say(s):
        s.log(SECRET)

    inner = chat("inner").add_step("say", say)
    outer = chat("outer").add_step("host", lambda s: told(inner)[2], provides="inner").add_step("say", say)
    result, _, shown = told(outer)
    assert "say | ********" in shown
    assert "hunter2" not in shown + result.ctx["inner"]
    assert "hunter2" in told(Script("later").add_step("say", say))[2]


@pytest.mark.parametrize(("secret", "expected"), [("a", "******** banana"), ("", "a banana")])
def test_a_very_short_secret_does_not_garble_other_words(secret, expected):
    _, events, _ = told(Script("s").add_step("ask", ask).add_step("say", lambda s: s.log("a banana")), secret)
    assert events.of(Logged)[0].message == expected


def test_a_masked_default_is_hidden_too():
    _, _, shown = told(Script("s").add_step("ask", lambda s: s.prompt.text("Key?", default=SECRET, mask=True)))
    assert "Key? ******** (the default" in shown
