"""What a session does next, and whether its run goes on, as tables."""

import pytest

from hames.agent import policy
from hames.agent.policy import Facts, LimitReached, Looping, Objection, UnusableReply
from hames.config import HamesError, Settings
from hames.journal import State, View
from hames.journal import events as e
from hames.journal.state import fold
from hames.models import Assistant, Call, ModelError, Usage

NOW = 1000.0
WINDOW = 9000


def message(id, source="user", delivery="steer", size=1, **fields):
    return e.Received(
        id, source, "word " * size, delivery, wakes_stopped=source == "user", **fields
    )


def reply(*calls, tokens=100):
    made = tuple(Call(id, "ipython", "{}") for id in calls)
    return e.Replied(Assistant("text", calls=made), Usage(tokens, 0))


ASKED = [e.Prefaced("preface"), message("u"), e.Delivered(("u",), 10_000)]
CALLED = [*ASKED, reply("c")]
RAN = [*CALLED, e.CellEnded("c", "ok", "output")]
ANSWERED = [*ASKED, reply()]
FULL = [*ASKED, reply("c", tokens=7300), e.CellEnded("c", "ok", "output")]
ALMOST_FULL = [*ASKED, reply("c", tokens=7000), e.CellEnded("c", "ok", "output")]
DONE = [*ANSWERED, e.Ended("done")]
STOPPED = [*ANSWERED, e.Ended("interrupted")]
FRESH_ANSWER = message("a", "answer", "follow_up", time=NOW - 3)
OLD_ANSWER = message("a", "answer", "follow_up", time=NOW - 10)
PASSIVE, FOLLOW_UP = message("p", "host", "passive"), message("f", delivery="follow_up")
LONG = [message(id, "agent", size=1200) for id in "abc"]


def state_after(events):
    state, view = State(e.Started(1, "id", "/")), View()
    for event in events:
        fold(state, view, event)
    return state, view


STEPS = {
    "a new session rests": ([], {}, "rest"),
    "a request is delivered": ([message("u")], {}, "deliver u"),
    "a passive note starts nothing": ([PASSIVE], {}, "rest"),
    "a passive note goes first": ([message("u"), PASSIVE], {}, "deliver p u"),
    "a delivery is followed by a turn": (ASKED, {}, "ask"),
    "a call runs": (CALLED, {}, "run_cell"),
    "a call runs before a message is read": ([*CALLED, message("v")], {}, "run_cell"),
    "another host's call is never run": (CALLED, {"asked": False}, "abandon_calls"),
    "a result is followed by a turn": (RAN, {}, "ask"),
    "steering enters in mid-turn": ([*RAN, message("v")], {}, "deliver v"),
    "a passive note enters in mid-turn": ([*RAN, PASSIVE], {}, "deliver p"),
    "a follow-up waits in mid-turn": ([*RAN, FOLLOW_UP], {}, "ask"),
    "a follow-up comes after the turn": ([*ANSWERED, FOLLOW_UP], {}, "deliver f"),
    "an answer ends the run": (ANSWERED, {}, "finish"),
    "a passive note does not hold the end up": ([*ANSWERED, PASSIVE], {}, "finish"),
    "a child holds the end up": (ANSWERED, {"children": 1}, "wait"),
    "a job holds the end up": ([*ANSWERED, e.JobStarted(1, "make")], {}, "wait"),
    "a server does not": ([*ANSWERED, e.JobStarted(1, "serve", wakes=False)], {}, "finish"),
    "an open question holds the next turn up": (RAN, {"asking": True}, "wait"),
    "and the end": (ANSWERED, {"asking": True}, "wait"),
    "an ended run rests": (DONE, {"children": 1}, "rest"),
    "an answer waits for its siblings'": ([*ANSWERED, FRESH_ANSWER], {"children": 1}, "wait 1007"),
    "but not for long": ([*ANSWERED, OLD_ANSWER], {"children": 1}, "deliver a"),
    "nor if it is the last": ([*ANSWERED, FRESH_ANSWER], {}, "deliver a"),
    "nor if the user writes": ([*DONE, FRESH_ANSWER, FOLLOW_UP], {"children": 1}, "deliver a f"),
    "a stopped session ignores agents": ([*STOPPED, message("m", "agent")], {}, "rest"),
    "a stopped session heeds the user": ([*STOPPED, message("v")], {}, "deliver v"),
    "a deleted session rests": ([*ASKED, e.Removed(), message("v")], {}, "rest"),
    "a full window is compacted": (FULL, {}, "compact"),
    "one below the threshold is not": (ALMOST_FULL, {}, "ask"),
    "unless the inbox fills it": ([*ALMOST_FULL, message("v", size=400)], {}, "compact"),
    "a lower threshold holds": (ALMOST_FULL, {"compact_at": 0.5}, "compact"),
    "compaction can be off": (FULL, {"compaction": False}, "ask"),
    "a context that is new is not compacted": ([message("u", size=9000)], {}, "deliver u"),
    "a compaction that was asked for comes": ([*DONE, e.CompactionAsked()], {}, "compact"),
    "long messages come a few at a time": ([*DONE, *LONG], {}, "deliver a"),
    "one that is too long still comes": (
        [*DONE, message("m", "agent", size=2500)],
        {},
        "deliver m",
    ),
    "unread messages take their room": (
        [*RAN, LONG[0], e.Delivered(("a",), 10_000), LONG[1]],
        {},
        "ask",
    ),
    "a run that was left in mid-turn is not taken further": ([*RAN, e.Forked("x")], {}, "rest"),
    "an answer waits after the run too": ([*DONE, FRESH_ANSWER], {"children": 1}, "wait 1007"),
    "a compaction is not compacted again": ([*FULL, e.Compacted("w " * 20_000, "", "")], {}, "ask"),
    "only the user overtakes them": (
        [*DONE, *LONG, message("m", "agent"), message("v")],
        {},
        "deliver a v",
    ),
}


@pytest.mark.parametrize(("events", "given", "expected"), STEPS.values(), ids=STEPS)
def test_the_next_step(events, given, expected):
    given = dict(given)
    facts = Facts(
        NOW, WINDOW, given.pop("children", 0), given.pop("asked", True), given.pop("asking", False)
    )
    step = policy.next_step(*state_after(events), Settings(**given), facts)
    until = [f"{step.until:g}"] if step.until else []
    assert " ".join([step.action, *(each.id for each in step.messages), *until]) == expected


@pytest.mark.parametrize(
    ("measured", "estimate", "expected"), [(9000, 8000, 9000), (100, 8000, 7500)]
)
def test_a_count_that_is_too_low_gives_way_to_the_estimate(measured, estimate, expected):
    assert policy.used_tokens(View(measured=measured, estimate=estimate)) == expected


@pytest.mark.parametrize(("window", "expected"), [(8000, 6000), (1_000_000, 64_000)])
def test_one_message_never_fills_the_window(window, expected):
    assert policy.message_limit(Settings(), window) == expected


FAILED, STALLED = Objection("", "1 failed"), Objection("", stalled=True)
STALL, FAILURE = e.Continued("", stalled=True), e.Verdict(False)
OBJECTIONS = {
    "a first failure": ([FAILURE], {}, FAILED, None),
    "two stalls": ([STALL], {}, STALLED, None),
    "three stalls": ([STALL] * 2, {}, STALLED, ("blocked", "3 turns in a row")),
    "stalls, then progress": ([STALL] * 2, {}, Objection(""), None),
    "stalls apart": ([STALL, STALL, e.Continued("")], {}, STALLED, None),
    "stalls at a failing gate": (
        [STALL] * 2,
        {},
        Objection("", "1 failed", stalled=True),
        ("gate_failed", "(max_stalls).\n1 failed"),
    ),
    "the last continuation": ([e.Continued("")], {"max_continuations": 2}, Objection(""), None),
    "one more": ([STALL] * 2, {"max_continuations": 2}, Objection(""), ("limit", "continued 2")),
    "the last retry": ([FAILURE], {"gate_retries": 1}, FAILED, None),
    "one more retry": ([FAILURE] * 2, {"gate_retries": 1}, FAILED, ("gate_failed", "failed 2")),
    "retries bind only gates": ([FAILURE] * 2, {"gate_retries": 1}, Objection(""), None),
    "the user's word starts the count anew": ([STALL] * 2 + ASKED, {}, STALLED, None),
}


@pytest.mark.parametrize(
    ("events", "given", "objection", "end"), OBJECTIONS.values(), ids=OBJECTIONS
)
def test_whether_an_objection_ends_the_run(events, given, objection, end):
    reason = policy.reason_to_give_up(state_after(events)[0], Settings(**given), objection)
    assert bool(reason) == bool(end)
    if end:
        ending = policy.ending_after(objection, reason)
        assert ending.status == end[0] and end[1] in ending.text


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (LimitReached("x"), e.Ended("limit", "x")),
        (Looping("x"), e.Ended("limit", "x", failure="loop")),
        (UnusableReply("x"), e.Ended("error", "x", failure="model")),
        (ModelError("auth", "x"), e.Ended("error", "x", failure="auth")),
        (
            ModelError("quota", "x"),
            e.Ended("error", "x All agents are paused until you resume.", failure="quota"),
        ),
        (HamesError("x"), e.Ended("error", "x", failure="machine")),
        (OSError("x"), e.Ended("error", "x", failure="machine")),
        (KeyError("x"), None),
    ],
)
def test_how_an_error_ends_the_run(error, expected):
    assert policy.ending_for(error) == expected


@pytest.mark.parametrize(
    ("caps", "turns", "cost", "expected"),
    [
        (e.Caps(), 9, 1.0, None),
        (e.Caps(max_turns=3), 2, 1.0, None),
        (e.Caps(max_turns=3), 3, 1.0, ("max_turns", 3, 3)),
        (e.Caps(max_turns=3), None, 1.0, None),
        (e.Caps(max_tokens=111), 0, 1.0, None),
        (e.Caps(max_tokens=110), 0, 1.0, ("max_tokens", 110, 110)),
        (e.Caps(max_fresh_tokens=51), 0, 1.0, None),
        (e.Caps(max_fresh_tokens=50), 0, 1.0, ("max_fresh_tokens", 50, 50)),
        (e.Caps(max_cost=2), 0, 1.0, None),
        (e.Caps(max_cost=0), 0, 0.0, ("max_cost", 0, 0)),
        (e.Caps(max_cost=2), 0, None, ("max_cost", 2, float("inf"))),
    ],
)
def test_which_cap_is_spent(caps, turns, cost, expected):
    used = Usage(input_tokens=100, output_tokens=10, cache_read_tokens=60, cost=cost)
    assert policy.spent_cap(caps, used, turns) == expected


@pytest.mark.parametrize(("used", "expected"), [(0, True), (2, True), (3, False)])
def test_chances_to_correct_a_reply(used, expected):
    state, _ = state_after([message(str(n), "host", corrects=True) for n in range(used)])
    assert policy.may_correct(state, Settings()) is expected


@pytest.mark.parametrize(
    ("window", "used", "stated", "expected"),
    [
        (128_000, 40_000, 32_000, 32_000),
        (128_000, 40_000, None, 30_000),
        (128_000, 200_000, None, 96_000),
        (128_000, 40_000, 128_000, 30_000),
        (128_000, 100, None, 8000),
        (8000, 8000, 2000, 2000),
        (2400, 2400, None, None),
    ],
)
def test_the_window_after_an_overflow(window, used, stated, expected):
    assert policy.window_after_overflow(window, used, stated) == expected


@pytest.mark.parametrize(
    ("rounds", "remarked_at", "most", "given", "expected"),
    [
        (3, 0, 20, "", "go_on"),
        (4, 0, 20, "", "remark"),
        (7, 4, 20, "", "go_on"),
        (8, 4, 20, "", "remark"),
        (19, 16, 20, "", "go_on"),
        (20, 16, 20, "", "stop"),
        (20, 0, 20, "", "remark"),
        (2, 2, 2, "", "go_on"),
        (1, 0, 2, "", "go_on"),
        (3, 0, 6, "", "remark"),
        (3, 0, None, "", "go_on"),
        (999, 512, None, "", "go_on"),
        (1, 0, 20, "lean", "go_on"),
        (2, 0, 20, "lean", "remark"),
        (39, 0, 20, "doubt", "go_on"),
        (40, 0, 20, "doubt", "remark"),
        (199, 160, 20, "doubt", "go_on"),
        (200, 160, 20, "doubt", "stop"),
    ],
)
def test_what_a_repeat_leads_to(rounds, remarked_at, most, given, expected):
    flags = {"in_doubt": given == "doubt", "lean": given == "lean"}
    assert policy.on_repeat(rounds, remarked_at, most, **flags) == expected
