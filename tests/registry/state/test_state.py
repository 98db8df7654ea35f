import copy
import dataclasses
import json
import pickle
import tracemalloc
from collections import Counter, defaultdict
from fractions import Fraction

import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolfleet import RunContext
from toolfleet_registry.context import Progress
from toolfleet_registry.execution import outcomes
from toolfleet_registry.execution.stored_changes import encode_changes
from toolfleet_registry.state.merging import apply_changes


def stored(state, write, secrets=()):
    ctx = RunContext(state=state)
    ctx.secrets = secrets
    write(ctx.state)
    return encode_changes(outcomes.returned(None, ctx), ctx)


def merged(state, *writes):
    """The state after parallel calls, through the JSON that Redis keeps."""
    before = json.dumps(state)
    changes = [msgspec.json.decode(stored(state, write)[1]) for write in writes]
    after = dict(state)
    apply_changes(after, *filter(None, changes))
    assert json.dumps(state) == before
    return after


def script(code, **names):
    return lambda state: exec(code, {"s": state, **names})


@pytest.mark.parametrize(
    ("state", "code"),
    [
        ({"cart": ["a"]}, "s['cart'].append(x)"),
        ({"cart": []}, "s['cart'].append('same')"),
        ({"cart": ["a"]}, "s['cart'] += [x, x]"),
        ({"cart": ["a"]}, "s['cart'] = [*s['cart'], x]"),
        ({"cart": [{"n": n} for n in range(200)]}, "s['cart'].append({'n': x})"),
        ({}, "s.setdefault('cart', []).append('same')"),
        ({}, "s.setdefault('cart', ['first']).append(x)"),
        ({}, "s['cart'] = s.get('cart', []) + ['same']"),
        ({"cart": None}, "s['cart'] = (s['cart'] or []) + [x]"),
        ({}, "if 'cart' not in s: s['cart'] = []\ns['cart'].append(x)"),
        ({}, "if 'cart' in s: s['cart'].append(x)\nelse: s['cart'] = [x]"),
        ({}, "if not s.get('rates'): s['rates'] = [1, 2]"),
        ({"user": {"name": "a"}}, "s['user'][str(x)] = x"),
        ({"user": {"name": "a"}}, "s['user'] = {**s['user'], str(x): x}"),
        ({"user": {"0": 0, "1": 1, "2": 2, "3": 3}}, "del s['user'][str(x)]"),
        ({}, "s.setdefault('seen', {'0': 0, '1': 0, '2': 0})[str(x)] = 1"),
        ({}, "s.setdefault('carts', {}).setdefault('ann', []).append(x)"),
        ({"carts": {}}, "s['carts'].setdefault('ann', []).append(x)"),
        ({"todo": [{"done": False}] * 4}, "s['todo'][x]['done'] = True"),
        ({"todo": [{"n": n} for n in range(200)]}, "s['todo'][7][str(x)] = True"),
        ({"grid": [[0, 0, 0], [0, 0, 0]]}, "s['grid'][1][x] = 1"),
        ({"cart": [0, 1, 2, 3]}, "s['cart'].remove(x)"),
        ({"cart": [0, 1, 2, 3]}, "s['cart'].remove(x); s['cart'].append(str(x))"),
        ({"cart": [3, 1, 2]}, "s['cart'].sort()"),
        ({}, "s['last'] = [x]"),
        ({"last": []}, "s['last'] = [x]"),
        ({"last": {}}, "s.update(last={str(x): x})"),
        ({"n": 1}, "s['n'] = x + 5"),
    ],
)
def test_parallel_writes_end_as_they_would_one_after_another(state, code):
    writes = [script(code, x=x) for x in range(3)]
    expected = json.loads(json.dumps(state))
    for write in writes:
        write(expected)
    assert merged(state, *writes) == expected


def merged_in_process(state, *writes):
    contexts = [RunContext(state=state) for _ in writes]
    for write, ctx in zip(writes, contexts, strict=True):
        write(ctx.state)
    after = dict(state)
    apply_changes(after, *filter(None, (ctx.state_changes() for ctx in contexts)))
    return after


@pytest.mark.parametrize(
    ("state", "code", "as_json"),
    [
        ({}, "s.setdefault('a', set()).update({x, 0})", [0, 1, 2]),
        ({}, "s.setdefault('a', {0}).add(x)", [0, 1, 2]),
        ({}, "s['a'] = (s.get('a') or set()) | {x}", [0, 1, 2]),
        ({"a": {0, 1, 7}}, "s['a'] ^= {x}", None),
        ({}, "s.setdefault('a', defaultdict(list))['k'].append(x)", {"k": [0, 1, 2]}),
        ({}, "s.setdefault('a', Counter())[str(x)] += 1", {"0": 1, "1": 1, "2": 1}),
        ({"a": {}}, "s['a'] = defaultdict(set, s['a']); s['a']['k'].add(x)", None),
        ({"a": {"0": 5}}, "a = Counter(s['a']); a[str(x)] += 1; s['a'] = a", {"0": 6, "1": 1, "2": 1}),
        ({"a": defaultdict(list, k=[9])}, "s['a']['k'].append(x); s['a']['new'].append(x)", None),
    ],
)
def test_so_do_writes_to_sets_counters_and_default_dicts_which_keep_their_types(state, code, as_json):
    writes = [script(code, x=x, defaultdict=defaultdict, Counter=Counter) for x in range(3)]
    before, expected = copy.deepcopy(state), copy.deepcopy(state)
    for write in writes:
        write(expected)
    after = merged_in_process(state, *writes)
    assert (after, type(after["a"]), state) == (expected, type(expected["a"]), before)
    assert as_json is None or merged(state, *writes) == {"a": as_json}


class Basket:
    def __init__(self):
        self.items = []


def test_a_call_that_only_reads_an_object_undoes_no_write_to_it():
    writes = script("s['basket'].items.append(1)"), script("s['basket'].items")
    assert merged_in_process({"basket": Basket()}, *writes)["basket"].items == [1]


class Model(pydantic.BaseModel):
    name: str | None = None
    language: str = "en"
    tags: list[str] = []
    notes: dict[str, list[int]] = {}


@dataclasses.dataclass(slots=True)
class Slotted:
    name: str | None = None
    language: str = "en"
    tags: list[str] = dataclasses.field(default_factory=list)
    notes: dict[str, list[int]] = dataclasses.field(default_factory=dict)


class Packed(msgspec.Struct):
    name: str | None = None
    language: str = "en"
    tags: list[str] = []
    notes: dict[str, list[int]] = {}


@pytest.mark.parametrize("kind", [Model, Slotted, Packed])
@pytest.mark.parametrize(
    ("given", "code"),
    [
        ("{'p': P(tags=['old'])}", "p = s['p']; WRITE"),
        ("{'p': P()}", "p = copy.deepcopy(s['p']); WRITE; s['p'] = p"),
        ("{'all': [P(), P()]}", "p = s['all'][1]; WRITE"),
        ("{}", "p = s.setdefault('p', P(language='de', tags=['first'])); WRITE"),
        ("{}", "p = s.setdefault('all', {}).setdefault('p', P()); WRITE"),
        ("{}", "if 'p' not in s: s['p'] = P(language='de')\np = s['p']; WRITE"),
        ("{'p': None}", "p = s['p'] or P(); WRITE; s['p'] = p"),
        ("{'p': {'tags': ['old']}}", "p = P(**p) if isinstance(p := s['p'], dict) else p; WRITE; s['p'] = p"),
    ],
)
def test_writes_to_different_fields_of_one_object_all_hold(kind, given, code):
    each = ["p.name = 'Ann'", "p.language = 'fr'", "p.tags.append('a')", "p.tags.append('b')"]
    each += [f"p.notes.setdefault('k', []).append({n})" for n in range(2)]
    writes = [script(code.replace("WRITE", write), P=kind, copy=copy) for write in each]
    state, untouched, expected = (eval(given, {"P": kind}) for _ in range(3))
    for write in writes:
        write(expected)
    assert (merged_in_process(state, *writes), state) == (expected, untouched)
    if "P" not in given:  # A fleet's calls are given JSON.
        assert merged(state, *writes) == msgspec.to_builtins(expected, enc_hook=Model.model_dump)


def test_a_merged_model_knows_which_fields_were_set():
    writes = script("s['p'].name = 'Ann'"), script("s['p'] = s['p'].model_copy(update={'language': 'fr'})")
    after = merged_in_process({"p": Model()}, *writes)["p"]
    assert after.model_dump(exclude_unset=True) == {"name": "Ann", "language": "fr"}


def test_an_object_that_refers_to_itself_still_does():
    basket, child = Basket(), Basket()
    basket.items, child.owner = [child], basket
    after = merged_in_process({"b": basket}, script("s['b'].x = 1"), script("s['b'].items[0].y = 2"))["b"]
    assert (after.x, after.items[0].y, after.items[0].owner) == (1, 2, after)


def test_a_value_such_as_a_number_is_never_made_of_two_calls_parts():
    writes = [script("s['n'] *= by", by=by) for by in (3, Fraction(2, 5))]
    assert merged_in_process({"n": Fraction(1, 2)}, *writes) == {"n": Fraction(1, 5)}


@pytest.mark.parametrize(
    ("held", "code", "after"),
    [
        (Model(name="Ann"), "s['a']['language'] = 'fr'", Model(name="Ann", language="fr").model_dump()),
        ((1,), "s['a'].append(2)", [1, 2]),
        ({1}, "s['a'].append(2)", [1, 2]),
    ],
)
def test_a_fleets_edit_of_what_the_caller_holds_as_an_object_keeps_the_rest_of_it(held, code, after):
    state = {"a": held}
    as_sent = msgspec.json.decode(msgspec.json.encode(state, enc_hook=Model.model_dump))
    apply_changes(state, msgspec.json.decode(stored(as_sent, script(code))[1]))
    assert state == {"a": after}


@pytest.mark.parametrize(
    ("first", "second", "rows"),
    [
        ("del s['rows'][0]", "s['rows'][1]['n'] = 9", [{"n": 9}]),
        ("s['rows'].append(5)", "s['rows'].clear()", [5]),
        ("s['rows'] = [7]", "s['rows'].append(5)", [7, 5]),
        ("s['rows'].append(5)", "s['rows'] = [7]", [7]),
        ("s.pop('rows')", "s['rows'].append(5)", [5]),
        ("s['rows'].reverse()", "s['rows'][0]['n'] = 9", [{"n": 9}, {"n": 1}]),
        ("del s['rows'][0]", "s['rows'][0]['m'] = 9", [{"n": 0, "m": 9}, {"n": 1}]),
    ],
)
def test_an_edit_reaches_its_own_item_and_the_later_call_wins_a_conflict(first, second, rows):
    assert merged({"rows": [{"n": 0}, {"n": 1}]}, script(first), script(second)) == {"rows": rows}


KEYS = st.sampled_from("abc")
JSON = st.recursive(
    st.sampled_from([None, 0, 1, True, 1.0, "a"]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.dictionaries(KEYS, JSON), st.dictionaries(KEYS, JSON), st.dictionaries(KEYS, JSON))
def test_one_call_leaves_exactly_what_it_wrote(state, defaults, written):
    def write(own):
        for key, value in written.items():
            own.get(key, defaults.get(key))
            own[key] = value

    assert json.dumps(merged(state, write), sort_keys=True) == json.dumps(state | written, sort_keys=True)


@pytest.mark.parametrize(
    "reach",
    [
        *("s['a']", "s.get('a')", "s.pop('a')", "s.popitem()[1]", "[*s.values()][0]", "[*s.items()][0][1]"),
        *("dict(s)['a']", "{**s}['a']", "s.copy()['a']", "(s | {})['a']", "({} | s)['a']", "copy(s)['a']"),
    ],
)
@pytest.mark.parametrize(
    "pick",
    ["a[-1]", "a[5:][0]", "[*a][0]", "a.pop()", "([] + a)[0]", "next(reversed(a))", "sorted(a, key=id)[0]"],
)
def test_no_way_of_reading_hands_out_the_shared_state(reach, pick):
    state = {"a": [{"tags": []} for _ in range(101)]}
    script(f"a = {reach}; {pick}['tags'].append(1)", copy=copy.copy)(RunContext(state=state).state)
    assert state == {"a": [{"tags": []}] * 101}


def test_the_state_is_a_dict_to_other_libraries():
    state = {"user": {"tags": [1]}, "rows": [{}] * 101}
    own = RunContext(state=state).state
    assert isinstance(own, dict) and own == state and repr(own) == repr(state)
    assert msgspec.json.decode(msgspec.json.encode(own)) == json.loads(json.dumps(own)) == state
    for twin in (copy.deepcopy(own), pickle.loads(pickle.dumps(own))):
        assert (twin, type(twin), type(twin["rows"])) == (state, dict, list)


def test_many_readers_of_a_large_state_cost_less_than_one_copy():
    text = json.dumps({"user": {"name": "a"}, "rows": [{"id": n, "tags": ["x"]} for n in range(30_000)]})
    tracemalloc.start()
    try:
        state = json.loads(text)
        one_copy = tracemalloc.get_traced_memory()[0]
        contexts = [RunContext(state=state) for _ in range(250)]
        assert all(ctx.state["user"]["name"] == "a" and not ctx.state_changes() for ctx in contexts)
        assert tracemalloc.get_traced_memory()[0] < 1.1 * one_copy
    finally:
        tracemalloc.stop()


def test_changes_of_two_parts_still_apply():
    state = {"a": 1, "b": [1]}
    apply_changes(state, json.loads('[{"b": [2], "c": 3}, ["a"]]'))
    assert state == {"b": [2], "c": 3}


@pytest.mark.parametrize(
    "code",
    [
        "s['a'] = 10**5000",
        "s['cart'].append(10**5000)",
        "s['a'] = object()",
        "s['a'] = s",
        "s['cart'].append(s['cart'])",
        "s['a'] = 'x' * 2**21",
        "s['a'] = []\nfor _ in range(5000): s['a'] = [s['a']]",
    ],
)
def test_a_write_that_could_not_be_read_back_is_the_calls_error(code):
    outcome, changes = stored({"cart": []}, script(code))
    assert (outcome.status, outcome.retry_in, changes) == ("error", None, b"null")
    assert outcome.content.startswith("Error: the tool ran, but what it wrote to the state")


def test_stored_changes_hold_no_secret_and_stay_readable():
    state = {"cart": [], "user": {}}
    _, changes = stored(state, script("s['cart'].append('append'); s['user']['append'] = 1"), ("append",))
    apply_changes(state, json.loads(changes))
    assert state == {"cart": ["***"], "user": {"***": 1}}


def test_the_idempotency_key_can_have_another_base():
    assert RunContext(batch_id="b", index=2).idempotency_key == "b-2"
    assert RunContext(batch_id="b", index=2, key_base="k").idempotency_key == "k-2"


def test_progress_is_checked_masked_and_handed_on():
    RunContext().progress("nobody listens")
    reports = []
    ctx = RunContext(on_progress=lambda _, progress: reports.append(progress))
    ctx.secrets = ("s3cr3t",)
    ctx.progress("using s3cr3t", done=1, total=2.5)
    for wrong in (-1, float("nan"), True, "3", 10**400):
        with pytest.raises(ValueError, match="done must be a number"):
            ctx.progress("", done=wrong)
    assert reports == [Progress("using ***", 1, 2.5)]
