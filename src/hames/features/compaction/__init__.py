"""Compact the context. The kernel is untouched, and `history` keeps everything.

The new context is the preface and one message. Only its summary comes from a model: the requests,
variables and running work come from the host's state. The latest steps are quoted as text rather
than kept as messages, because providers bind reasoning to the prefix that it was made with.
"""

from hames.agent import Hames, Session, Tree, budget, calls, kernels
from hames.agent.hooks import texts
from hames.agent.operations import Trait
from hames.agent.policy import used_tokens
from hames.agent.prompt import preface, template
from hames.agent.transcript import transcript
from hames.config import UsageError
from hames.journal import BYTES_PER_TOKEN, host_note
from hames.journal import events as e
from hames.models import Assistant, ModelError
from hames.wire.schema import demand
from hames.wire.text import clip, one_line, size

_RECORD_LIMIT = 600_000
_MOST_ROOM = 400_000
_HISTORY = "`history.search(regex)` finds all that came before, uncut."


def setup(hames: Hames) -> None:
    hames.summarizer(_summarise, "model")
    hames.on_full_context(_compact)
    hames.operations.add("compact", Trait.STARTS_HOST)(_for_user)
    hames.command(_for_user, "compact", "[WHAT TO KEEP]")

    @hames.requests.add("compact")
    async def for_agent(session: Session, instructions: str) -> None:
        if not session.settings.compaction:
            raise UsageError("Compaction is switched off in this session.")
        session.record(e.CompactionAsked(clip(instructions, 2000)))

    @hames.on_settings
    async def check_summarizer(tree: Tree) -> str | None:
        if (name := tree.settings.summarizer) in hames.summarizers:
            return None
        known = ", ".join(hames.summarizers)
        return (
            f"No extension offers the summarizer {name!r}, so `model` is used. There are: {known}."
        )


async def _for_user(session: Session, instructions: str = "") -> None:
    """Summarise the context; variables stay"""
    if not session.view.fresh:
        raise UsageError("There is nothing to compact yet.")
    session.record(e.CompactionAsked(instructions))
    session.tree.wake(session)


async def _compact(session: Session) -> None:
    hooks = session.tree.hooks
    view, asked = session.view, session.state.compaction
    before = used_tokens(view)
    budget.admit(session, turn=not asked)  # or the summary would be paid for and never read
    instructions = asked.instructions if asked else ""
    summarise = hooks.summarizers.get(session.settings.summarizer, _summarise)
    # An extension's summarizer that fails gives no text.
    summary = await summarise(session, instructions) or await _summarise(session, instructions)
    # Shares of the window, in bytes, that leave most of it free.
    room = min(session.window * BYTES_PER_TOKEN, _MOST_ROOM)
    summary = clip(summary, room // 8)
    searchable = session.settings.history and session.settings.tools == "ipython"
    sections = [
        ("", host_note(f"Your context was compacted. {_HISTORY if searchable else ''}".strip())),
        ("# Requests so far, oldest first", _requests(session, room // 10)),
        *(("", text) for hook in hooks.on_compaction for text in texts(hook(session))),
        ("# Summary", summary),
        ("# Your last steps", _latest(session, room)),
        ("# Kernel variables, all still there", clip(await _variables(session), room // 30)),
        ("# Work in hand", clip(_work(session), room // 15)),
    ]
    text = "\n\n".join(f"{title}\n{body}".strip() for title, body in sections if body)
    text += "\n\nGo on from here." if view.mid_turn else ""
    session.record(e.Compacted(text, summary, preface(session), before))


async def _summarise(session: Session, instructions: str) -> str:
    """Ask the model for a summary. If that fails, use excerpts, so that the work goes on."""
    view = session.view
    fresh = view.messages[-view.fresh :] if view.fresh else []
    side = await session.tree.models.describe(session.settings, calls.side_endpoint(session))
    window = min(side.context_window, session.window)
    limit = min(window * BYTES_PER_TOKEN // 2, _RECORD_LIMIT)
    problem = "it was empty"
    words = max(min(window // 25, 2000), 100)
    if cap := session.settings.max_output_tokens:
        words = max(min(words, cap // 2), 20)
    for _ in range(4):
        earlier = f"summary of before: {clip(view.summary, limit // 3)}\n\n" if view.summary else ""
        prompt = template("summary", __file__).format(
            words=words,
            instructions=f"The agent asks you to keep: {instructions}" if instructions else "",
            record=earlier + transcript(fresh, limit - len(earlier)),
        )
        try:
            reply = await calls.side_call(session, "compact", prompt)
        except calls.IncompleteReply as error:
            problem = f"the reply {error.reply.flaw}"
            words = max(words // 2, 20)
            if error.reply.stop == "refusal":
                break
            continue
        except ModelError as error:
            if error.kind not in ("overflow", "bad_request"):
                raise
            limit = limit // 2
            problem = str(error)
            continue
        if summary := reply.message.text.strip():
            return summary
        break
    session.notice(f"Compacting without a new summary: {problem}", "warning")
    share = min(session.window * BYTES_PER_TOKEN, _MOST_ROOM) // 17  # both fit a summary's room
    return (
        f"{clip(view.summary, share)}\n(The work since then could not be summarised. Excerpts:)\n"
        f"{transcript([m for m in fresh if m.text != view.preface], share, floor=150)}"
    ).strip()


def _latest(session: Session, room: int) -> str:
    """Quote the last steps. Those that the model has not read get their usual room."""
    view = session.view
    fresh = view.messages[-view.fresh :] if view.fresh else []
    fresh = [message for message in fresh if message.text != view.preface]
    replies = [index for index, message in enumerate(fresh) if isinstance(message, Assistant)]
    last = replies[-1] if replies else 0
    earlier = transcript(fresh[:last][-4:], room // 30, floor=200)
    return f"{earlier}\n\n{transcript(fresh[last:], session.text_limit * 3 // 2)}".strip()


def _requests(session: Session, limit: int) -> str:
    """List the user's requests, with most room for the open ones."""
    requests = session.view.requests
    waiting = sum(request.answer is None for request in requests)
    lines = []
    for request in requests:
        where = f"history[{request.seq}]"
        if request.answer is None:
            text = clip(request.text, limit * 2 // 3 // waiting, f"see {where}")
            lines.append(f"- In progress: {text}")
        else:
            share = max(limit // 3 // len(requests), 80) if waiting else limit // len(requests)
            text = clip(request.text, share, f"see {where}")
            answer = clip(request.answer, share)
            lines.append(f"- Done: {text}\n  You answered: {answer}")
    return clip("\n".join(lines), limit * 3 // 2)


async def _variables(session: Session) -> str:
    if session.settings.tools != "ipython":
        return ""
    names = [part.name for part in session.state.inputs if session.settings.context_variable]
    listed = [f"context ({', '.join(names)})"] if names else []
    if session.state.cells:
        variables = await (await kernels.ensure(session)).variables() or []
        for each in sorted(variables, key=lambda variable: -variable.used):
            facts = [each.type] + ([f"length {each.length}"] if each.length is not None else [])
            if each.size > 1_000_000:
                facts.append(size(each.size))
            about = "on disk: stored.load" if each.stored else ", ".join(facts)
            listed.append(f"{each.name} ({about})")
    return "; ".join([*listed, *filter(None, [kernels.take_news(session)])])


def _work(session: Session) -> str:
    state = session.state
    lines = []
    if state.goal:
        lines.append(f"Goal ({state.goal.status}): {state.goal.text}")
    if state.verdict and not state.verdict.passed:
        lines.append(f"The last gate run failed: {one_line(state.verdict.text, 300)}")
    if state.returns and state.schema_required:
        lines.append(demand(state.returns))
    lines += [f"jobs[{job.id}] is running: {one_line(job.command)}" for job in state.jobs.values()]
    for schedule in state.schedules.values():
        lines.append(f"Scheduled ({schedule.event.when}): {one_line(schedule.event.text)}")
    for child in sorted(session.children.values(), key=lambda child: child.runner.task is None):
        lines.append(f"Child {child.name!r} ({child.status}): {one_line(child.state.title)}")
    if session.children:
        lines.append("`await rlm.get(name)` gives a child's handle.")
    return "\n".join(lines)
