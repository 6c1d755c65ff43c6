"""`hames lab promote`."""

from hames.harness import person
from hames.lab import promotion
from hames.lab.ledger import Ledger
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
    add("--independent", action="store_true", help="refuse if the approver is the proposer")
    add("--rollback", action="store_true", help="take the promotion back")
    add("--force", action="store_true", help="though the harness has changed since")
    add("--json", action="store_true")
    args = parser.parse_args(argv)
    user = this_user()
    run = Ledger(user.home).find(args.experiment)
    by = (args.approver or "").strip() or person(user.env)
    if args.rollback:
        changes = promotion.roll_back(user, run, by, force=args.force)
    else:
        options = {"independent": args.independent, "force": args.force}
        changes = promotion.promote(user, run, args.variant, by, **options)
    if args.json:
        print_json({"experiment": run.id, "by": by, "changes": changes})
        return 0
    for change in changes:
        print_text(f"{change.id}  {change.summary}")
    undo = f"To undo: hames lab promote {run.id} --rollback"
    print_text(f"Rolled back by {by}." if args.rollback else f"Promoted by {by}. {undo}")
    return 0
