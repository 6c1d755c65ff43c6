"""`hames lab approve`."""

from hames.config import UsageError
from hames.lab import promotion, terms
from hames.lab.ledger import Ledger
from hames.ui.commands.lab import WHICH, this_user
from hames.ui.terminal import Parser, print_json, print_text
from hames.wire.text import encodable


def approve(argv: list[str]) -> int:
    parser = Parser(
        prog="hames lab approve",
        description="Approve an experiment's thresholds, task set and rules of promotion, where "
        "they differ from its project's. They then stand for later promotions.",
    )
    add = parser.add_argument
    add("experiment", help=WHICH)
    add("--approver", "--by", metavar="NAME", required=True)
    add("--reason", metavar="TEXT", default="", help="kept in the ledger")
    add("--json", action="store_true")
    args = parser.parse_args(argv)
    if not (by := encodable(args.approver).strip()):
        raise UsageError("An approval needs a name. Give one with --approver.")
    user = this_user()
    ledger = Ledger(user.home)
    run = ledger.find(args.experiment)
    found = terms.approve(ledger, run, by, encodable(args.reason), promotion.proposers(user, run))
    if args.json:
        print_json({"experiment": run.id, "by": by, "changed": found.changed})
    else:
        print_text(f"{by} approved {'; '.join(found.changed)}.")
    return 0
