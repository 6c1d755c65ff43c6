"""`hames harness`: see, review and undo what agents have learned."""

import argparse
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from hames.config import HamesError, Home, UsageError, load_settings, working_folder
from hames.harness import Change, Entry, Harness, Quarantined, Scope, Skill, files, kind_of, person
from hames.harness.changes import WAITING
from hames.harness.entries import SCOPES, SWITCHES, WRITABLE, with_fields
from hames.harness.ranking import Ranker
from hames.harness.skill_file import read_text
from hames.harness.skills import discover
from hames.ui.commands.argument_order import command_first
from hames.ui.commands.harness_output import (
    print_changes,
    print_details,
    print_entries,
    print_entry,
    report,
)
from hames.ui.terminal import Parser, escape_controls, interactive, print_json, print_text, warn
from hames.wire.encodings import decode, is_binary

Args = argparse.Namespace


def harness(argv: list[str]) -> int:
    args = _parser().parse_args(command_first(argv))
    home = Home.find(os.environ)
    cwd = working_folder(args.cwd)
    tree = args.owner = None
    if args.session:
        from hames.journal import Folder, catalog, load

        tree, args.owner = catalog.find(home, args.session)
        cwd = Path(load(Folder.of(home, tree).journal(tree)).state.cwd)
    settings = load_settings(home, cwd, {"frozen": True} if args.frozen else {})[0]
    store = Harness(home, cwd, tree=tree, settings=settings)
    for problem in store.problems():
        warn(problem)
    if "by" not in args:  # it decides on no change
        args.run(store, args)
        return 0
    args.by = args.by or person(os.environ)
    before = {change.id: change.status for change in store.log() if change.experiment}
    args.run(store, args)
    shown = WAITING if args.run is _review else ()
    tested = [change for change in store.log() if change.experiment]
    touched = [c for c in tested if c.status in shown or c.status != before.get(c.id)]
    _name_tested_settings(home, {change.experiment for change in touched})
    return 0


def _name_tested_settings(home: Home, experiments: set[str]) -> None:
    """A search may have proposed settings with the entries, and only the lab applies those."""
    for experiment in sorted(experiments):
        from hames.lab.ledger import Ledger

        if (proposal := Ledger(home).last(experiment, "proposed")) and proposal.settings:
            warn(
                f"Experiment {experiment} tested its entries together with the settings "
                f"{', '.join(proposal.settings)}, which `hames harness` does not change. "
                f"`hames lab promote {experiment}` applies both, and its --rollback undoes both."
            )


def _parser() -> Parser:
    parser = Parser(prog="hames harness", description="See, review and undo what agents learned.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Callable[[Harness, Args], None], *wants: str) -> Callable[..., Any]:
        sub = commands.add_parser(run.__name__[1:], help=run.__doc__, description=run.__doc__)
        sub.set_defaults(run=run)
        add = sub.add_argument
        add("--cwd", default=".", metavar="DIR", help="the project")
        add("--session", help="look only at this session's tree, in any project")
        add("--json", action="store_true")
        add("--frozen", action="store_true", help=argparse.SUPPRESS)
        if "id" in wants:
            add("id", help="of a change, a batch or an entry; or a title")
        if "scope" in wants:
            add("--scope", choices=SCOPES)
        if "kind" in wants:
            add("--kind", type=kind_of, help="prompt_note, memory, skill or subagent")
        if "by" in wants:
            add("--by", metavar="NAME", help="who decides (default: your user name)")
        if "clear" in wants:
            add("--clear", action="store_true", help="lift a quarantine")
        if "force" in wants:
            add("--force", action="store_true", help="overwrite conflicting changes")
        if "fields" in wants:
            add("--description", metavar="TEXT", help="when to use a skill or a spec")
            add("--code", metavar="FILE", help="a skill's Python module")
            add("--check", metavar="FILE", help="Python that raises unless the module works")
            add("--model", metavar="PROVIDER/NAME", help="a spec's default for its sub-agent")
            add("--thinking", metavar="LEVEL", help="a spec's default effort")
            add("--workspace", metavar="shared|worktree|read-only", help="a spec's default")
        return add

    command(_list, "scope", "kind")
    command(_search, "scope", "kind")("words", nargs="+")
    command(_show, "id", "scope")
    add = command(_create, "scope", "by", "fields")
    add("kind", type=kind_of, help="prompt_note, memory, skill or subagent")
    add("title")
    add("content", help="- reads standard input")
    add = command(_update, "id", "scope", "by", "fields")
    add("--title")
    add("--content", help="- reads standard input")
    command(_delete, "id", "scope", "by")
    command(_log, "scope")("id", nargs="?", help="an entry or a batch")
    command(_diff, "id")
    command(_review, "by")
    add = command(_approve, "id", "by", "clear", "force")
    add("--independent", action="store_true", help="refuse if you proposed it")
    command(_reject, "id", "by")("--reason", default="")
    add = command(_promote, "id", "by", "clear")
    add("--to", "--scope", choices=SCOPES[1:], default="project")
    command(_rollback, "id", "by", "force")
    command(_observe, "id")("text")
    command(_prune, "by")("--days", type=float, default=30, help="unused for so long (default 30)")
    for run in (_export, _import):
        command(run, "scope", "by")("folder", nargs="?", help="default: .hames/harness")
    command(_version)
    return parser


def _list(store: Harness, args: Args) -> None:
    """list the active entries and skill folders"""
    folders = _skill_folders(store, args)
    print_entries(store, args, _everything(store, args, folders), folders)
    if not args.json and (waiting := len(store.pending())):
        print(f"\nChanges that wait for `hames harness review`: {waiting}.")


def _search(store: Harness, args: Args) -> None:
    """find entries by relevance"""
    folders = _skill_folders(store, args)
    found = Ranker(_everything(store, args, folders)).best(" ".join(args.words))
    print_entries(store, args, found[:50], folders)


def _show(store: Harness, args: Args) -> None:
    """show an entry with its history, or one change"""
    try:
        entry = store.get(args.id, args.scope)
        place = entry.session
    except UsageError:
        if not (skill := _skill_folders(store, args).get(args.id)):
            _diff(store, args)
            return
        entry = skill.entry
        place = str(skill.file)
    history = [change for change in store.log() if change.entry.id == entry.id]
    print_entry(args, entry, place, history)


def _create(store: Harness, args: Args) -> None:
    """write an entry yourself (default scope: project)"""
    scope: Scope = args.scope or ("session" if args.session else "project")
    if scope == "session" and not args.session:
        raise UsageError("Say whose entry it is, with --session.")
    _put(store, args, Entry(args.kind, "", "", scope=scope, session=args.owner or ""))


def _update(store: Harness, args: Args) -> None:
    """change an entry's fields"""
    _refuse_folder(store, args)
    _put(store, args, store.get(args.id, args.scope))


def _delete(store: Harness, args: Args) -> None:
    """drop an entry"""
    _refuse_folder(store, args)
    report(args, "Applied", store.delete(args.id, args.by, args.scope))


def _log(store: Harness, args: Args) -> None:
    """list every change, newest first"""
    changes = store.log(args.scope)
    if args.id:
        ids = {change.entry.id for change in store.changes(args.id)}
        changes = [change for change in changes if change.entry.id in ids]
    print_changes(args, changes[::-1])


def _diff(store: Harness, args: Args) -> None:
    """show a change with its evidence"""
    print_details(args, store.changes(args.id))


def _review(store: Harness, args: Args) -> None:
    """show proposals and quarantined changes; on a terminal, decide on each"""
    if not (waiting := store.pending()) and not args.json:
        print("Nothing waits for review.")
    elif args.json or not interactive():
        print_details(args, waiting)
        if not args.json:
            print("Decide with `hames harness approve ID` or `hames harness reject ID`.")
            _offer_proof(waiting)
    else:
        _offer_proof(waiting)
        for change in waiting:
            print_details(args, [change])
            answer = _ask("[a]pprove, [r]eject, [s]kip or [q]uit? ")[:1]
            if answer == "q":
                break
            try:
                _decide(store, args, change, answer)
            except HamesError as error:
                warn(str(error))


def _offer_proof(waiting: list[Change]) -> None:
    if any(change.status == "pending" and change.scope != "session" for change in waiting):
        print("To test one on your past work first: `hames lab tasks from-sessions --prove ID`.")


def _decide(store: Harness, args: Args, change: Change, answer: str) -> None:
    if answer == "r":
        report(args, "Rejected", store.reject(change.id, args.by))
    elif answer == "a":
        try:
            report(args, "Approved", store.approve(change.id, args.by))
        except Quarantined as error:
            if _ask(f"{escape_controls(str(error))}\nType 'clear' to approve it now: ") == "clear":
                report(args, "Approved", store.approve(change.id, args.by, clear=True))


def _approve(store: Harness, args: Args) -> None:
    """apply a proposal"""
    options = {"clear": args.clear, "force": args.force, "independent": args.independent}
    report(args, "Approved", store.approve(args.id, args.by, **options))


def _reject(store: Harness, args: Args) -> None:
    """turn a proposal down"""
    report(args, "Rejected", store.reject(args.id, args.by, args.reason))


def _promote(store: Harness, args: Args) -> None:
    """move an entry up to the project, or to all your projects"""
    _refuse_folder(store, args)
    report(args, "Promoted", store.promote(args.id, args.by, args.to, clear=args.clear))


def _rollback(store: Harness, args: Args) -> None:
    """undo a change, a batch, or an entry's last change"""
    report(args, "Rolled back", store.rollback(args.id, args.by, force=args.force))


def _observe(store: Harness, args: Args) -> None:
    """record a change's outcome"""
    store.observe(changes := store.changes(args.id), args.text)
    report(args, "Noted", changes)


def _prune(store: Harness, args: Args) -> None:
    """propose dropping skills that are unused or failing"""
    report(args, "Proposed", store.prune(args.by, args.days))


def _export(store: Harness, args: Args) -> None:
    """write the project's entries as plain files"""
    count = files.export(store.list(args.scope or "project"), folder := _export_folder(store, args))
    if args.json:
        print_json({"folder": str(folder), "entries": count})
    else:
        print_text(f"Entries written to {folder}: {count}.")


def _import(store: Harness, args: Args) -> None:
    """propose the entries in exported files"""
    if args.scope == "session":
        raise UsageError("Files are imported into the project or the user scope.")
    entries = files.read_export(folder := _export_folder(store, args), args.scope or "project")
    if not entries:
        places = ", ".join(f"{name}/" for name in SWITCHES.values())
        raise UsageError(f"{folder} holds no entries. Name the folder that has any of {places}.")
    report(args, "Proposed", store.propose(entries, args.by, f"import of {folder}"))


def _version(store: Harness, args: Args) -> None:
    """print the hash of the entries that a new session starts with"""
    print_json({"version": store.version()}) if args.json else print(store.version())


def _skill_folders(store: Harness, args: Args) -> dict[str, Skill]:
    skills, problems = discover(store.home, store.cwd, os.environ)
    for problem in problems if args.run is _list else ():
        warn(problem)
    return {skill.name: skill for skill in skills}


def _everything(store: Harness, args: Args, folders: dict[str, Skill]) -> list[Entry]:
    entries = [*store.list(args.scope), *(skill.entry for skill in folders.values())]
    return [e for e in entries if args.scope in (None, e.scope) and args.kind in (None, e.kind)]


def _refuse_folder(store: Harness, args: Args) -> None:
    skill = _skill_folders(store, args).get(args.id)
    if skill and all(entry.name != args.id for entry in store.list()):
        raise UsageError(f"{args.id} is the file {skill.file}. Edit, move or delete it there.")


def _export_folder(store: Harness, args: Args) -> Path:
    return Path(args.folder).resolve() if args.folder else store.root / ".hames" / "harness"


def _put(store: Harness, args: Args, entry: Entry) -> None:
    given = {name: value for name in WRITABLE if (value := getattr(args, name)) is not None}
    if not given:
        raise UsageError("Say what to change, as in --content TEXT.")
    if given.get("content") == "-":
        if is_binary(data := sys.stdin.buffer.read(1_000_000)):
            raise UsageError("Standard input is not text. An entry holds only text.")
        given["content"] = decode(data, "Standard input")
    for name in (name for name in ("code", "check") if given.get(name)):
        try:
            given[name] = read_text(Path(given[name]))
        except ValueError as error:
            raise UsageError(f"Cannot read --{name} {given[name]}: {error}.") from None
    entry = store.put(with_fields(entry, given), args.by)
    print_json(asdict(entry)) if args.json else print(entry.id)


def _ask(question: str) -> str:
    try:
        return input(question).strip().lower()
    except EOFError:
        return "q"
