"""`hames lab promote`."""

import time
from collections.abc import Sequence
from pathlib import Path

from hames.config import project_root
from hames.harness import person
from hames.lab import promotion
from hames.lab.experiment import BASELINE
from hames.lab.ledger import Ledger
from hames.lab.search.candidates import assignments
from hames.lab.terms import Review
from hames.ui.commands.lab import WHICH, this_user
from hames.ui.terminal import Parser, print_json, print_text


def promote(argv: list[str]) -> int:
    parser = Parser(
        prog="hames lab promote",
        description="Apply the harness changes that an experiment has shown to help.",
    )
    add = parser.add_argument
    add("experiment", help=WHICH)
    add("--variant", help="if it tried several")
    add("--approver", "--by", metavar="NAME", help="default: $HAMES_USER, or your login")
    add("--independent", action="store_true", help="proposer, owner and approver must differ")
    add("--rollback", action="store_true", help="take the promotion back")
    add("--force", action="store_true", help="though the harness has changed since")
    add("--json", action="store_true")
    args = parser.parse_args(argv)
    user = this_user()
    run = Ledger(user.home).find(args.experiment)
    by = (args.approver or "").strip() or person(user.env)
    review = None
    if args.rollback:
        changes, settings = promotion.roll_back(user, run, by, force=args.force)
    else:
        options = {"independent": args.independent, "force": args.force}
        changes, settings, review = promotion.promote(user, run, args.variant, by, **options)
    project = project_root(Path(run.plan.project))  # which need not be the working folder's
    if args.json:
        made = {"changes": changes, "settings": settings, "review": review, "project": str(project)}
        print_json({"experiment": run.id, "by": by, **made})
        return 0
    for change in changes:
        whose = f" of {project}" if change.scope == "project" else ""
        print_text(f"{change.id}  {change.summary} in the {change.scope} scope{whose}")
    for line in [f"unset {key}" for key in settings] if args.rollback else assignments(settings):
        model = run.plan.variants[BASELINE].settings["model"]
        print_text(f"{line}, for {model} in the project {project}")
    if review:
        print_text(_terms(review, run.plan.owners))
    undo = f"To undo: hames lab promote {run.id} --rollback"
    print_text(f"Rolled back by {by}." if args.rollback else f"Promoted by {by}. {undo}")
    return 0


def _terms(review: Review, owners: Sequence[str]) -> str:
    terms = review.terms
    own = ", ".join(
        f"{key} = {value}" for key, value in (terms.thresholds | terms.promotion).items()
    )
    owned = f", owned by {', '.join(owners)}" if owners else ""
    rules = own or "the default thresholds"
    said = f"Judged on the task set {terms.task_set[:8]}{owned}, with {rules}."
    if line := review.approval:
        day = time.strftime("%Y-%m-%d", time.localtime(line.time))
        why = f" Reason: {line.reason}" if line.reason else ""
        said += f"\nOn {day}, {line.by} approved {'; '.join(line.changed)}.{why}"
    return said
