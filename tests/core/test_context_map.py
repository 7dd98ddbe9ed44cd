from hypothesis import given
from hypothesis import strategies as st

from backout_core.context_map import EMPTY, marked, merged, written_since

keys = st.integers(0, 60)
edits = st.lists(st.dictionaries(keys, st.integers(), max_size=20) | st.lists(keys, max_size=10), max_size=12)


def applied(context, model, edit):
    if isinstance(edit, dict):
        return merged(context, edit), model | edit
    return merged(context, {}, edit), {key: value for key, value in model.items() if key not in edit}


@given(edits)
def test_every_version_stays_equal_to_a_dict(changes):
    versions = [(EMPTY, {})]
    for edit in changes:
        versions.append(applied(*versions[-1], edit))
    for context, model in versions:
        assert context.copy() == model and len(context) == len(model)
        assert {key: context[key] for key in range(61) if key in context} == model
        assert {0: "left"} | context == {0: "left"} | model


@given(edits, edits)
def test_it_knows_what_was_written_since_a_mark(before, after):
    context, written = EMPTY, {}
    for edit in before:
        context, _ = applied(context, {}, edit)
    context = mark = marked(context)
    for edit in after:
        context, written = applied(context, written, edit)
    assert written_since(context, mark) == written
