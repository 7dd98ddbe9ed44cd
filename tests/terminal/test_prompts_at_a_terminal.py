import signal

import pytest

DOWN, ENTER = "\x1b[B", "\r"
INTERPRETERS = ["SyncInterpreter", "ThreadedInterpreter", "AsyncInterpreter"]


def test_each_kind_of_prompt_pauses_the_view_and_returns_its_answer(on_terminal):
    session = on_terminal("""
        def ask(s):
            handlers = [signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGWINCH)]
            answers = [
                s.prompt.text("Name?", validate=lambda name: name.islower() or "use small letters"),
                s.prompt.confirm("Sure?"),
                s.prompt.confirm("Really?", default=True),
                s.prompt.select("Size?", [1, 2, 3], default=2),
                s.prompt.multiselect("Zones?", ["eu", "us", "ap"], default=["eu"], min=2),
            ]
            assert handlers == [signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGWINCH)]
            s.note(answers)
            wait_at("go")

        run(Script("survey").add_step("ask", ask))
    """)
    assert "survey" not in session.see("Name?")
    session.type("A" + ENTER)
    session.see("use small letters")
    session.type("\x7fada" + ENTER)
    session.see("Sure? (y/n)")
    session.type(ENTER)
    session.see("Sure? (y/n)\n? Sure? (y/n)")
    session.type("n" + ENTER)
    session.see("Really? (Y/n)")
    session.type(ENTER)
    session.see("> 2")
    session.type(DOWN + ENTER)
    session.see("Zones?", "ap")
    session.type(ENTER)
    session.see("choose at least 2")
    session.type(DOWN + DOWN + " " + ENTER)
    session.see("survey  0 of 1 step", "['ada', False, True, 3, ['eu', 'ap']]")
    session.open("go")
    assert session.finish() == 0
    assert session.restored


def test_a_masked_answer_never_reaches_the_terminal(on_terminal):
    session = on_terminal("""
        def log_in(s):
            token = s.prompt.text("Token?", mask=True, validate=lambda t: t.endswith("2") or f"{t} is wrong")
            s.log(f"using {token}")
            raise ValueError(f"{token} has expired")

        run(Script("secret").add_step("log in", log_in))
    """)
    session.see("Token?")
    session.type("hunter" + ENTER)
    session.see("******** is wrong")
    session.type("2" + ENTER)
    assert session.finish() == 0
    assert "using ********" in session.everything
    assert "ValueError: ******** has expired" in session.everything
    assert "hunter" not in session.raw


def test_parallel_steps_ask_one_at_a_time_and_other_output_waits(on_terminal):
    session = on_terminal("""
        async def ask(s):
            return {s.step: await s.prompt.text_async(f"Value of {s.step}?")}

        async def chatter(s):
            await asyncio.to_thread(wait_at, "speak")
            s.log("said meanwhile"), print("printed meanwhile")
            open("spoken", "w").close()

        script = Script("both").add_phase("All", parallel=True).add_step("a", ask).add_step("b", ask)
        script = script.add_step("chatter", chatter)
        print(sorted(run(script, interpreter=AsyncInterpreter()).ctx.items()))
    """)
    first, second = "ab" if "Value of a?" in session.see("Value of") else "ba"
    session.open("speak")
    session.wait_for_file("spoken")
    session.type(first.upper())
    assert session.see(f"Value of {first}? {first.upper()}").strip().count("\n") == 0
    session.type(ENTER)
    session.see(f"Value of {second}?", "said meanwhile\nprinted meanwhile")
    session.type(second.upper() + ENTER)
    session.see("[('a', 'A'), ('b', 'B')]")


@pytest.mark.parametrize(("key", "cause"), [("\x03", "Ctrl-C was pressed"), ("\x04", "the input ended")])
def test_ctrl_c_or_the_end_of_input_at_a_prompt_aborts_the_run_and_unwinds(on_terminal, key, cause):
    session = on_terminal("""
        script = Script("ask").add_step("first", nothing, rollback=nothing)
        result = run(script.add_step("choose", lambda s: s.prompt.select("Which?", ["a", "b"]), retry=Retry(3)))
        print(result.status, type(result.error).__name__, [step.status for step in result.steps])
    """)
    session.see("Which?", "> a")
    session.type(key)
    assert session.finish() == 0
    assert f'{cause} at prompt "Which?"' in session.everything
    assert session.everything.count('File "') == 1
    assert session.visible.endswith("aborted PromptCancelledError ['rolled-back', 'failed']")
    assert session.restored


@pytest.mark.parametrize("interpreter", INTERPRETERS)
def test_a_prompt_ends_on_a_timeout_and_on_a_signal(on_terminal, interpreter):
    session = on_terminal(
        f"""
        async def ask_async(s):
            await s.prompt.confirm_async(s.input)

        def ask(s):
            s.prompt.confirm(s.input)

        for name, handler, timeout in [("Sync?", ask, None), ("Async?", ask_async, None), ("Late?", ask, 0.2)]:
            result = run(Script("wait").add_step("ask", handler, timeout=timeout), name, interpreter={interpreter}(),
                         grace=60)
            print(name, type(result.error).__name__)
    """,
        rows=60,
    )
    for question in ("Sync?", "Async?"):
        session.see(f"? {question}")
        session.child.kill(signal.SIGTERM)
        session.see(f"{question} ScriptAbortedError")
    assert session.finish() == 0
    assert "Late? StepTimeoutError" in session.everything
    assert session.restored


def test_an_error_in_validate_fails_the_step(on_terminal):
    session = on_terminal("""
        result = run(Script("ask").add_step("port", lambda s: s.prompt.text("Port?", validate=lambda t: int(t) > 0)))
        print("ended in", type(result.error).__name__)
    """)
    session.see("Port?")
    session.type("http" + ENTER)
    assert session.finish() == 0
    assert session.visible.endswith("ended in ValueError")
    assert session.restored
