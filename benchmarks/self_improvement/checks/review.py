"""Grade a reply, and say why it is wrong as a colleague would.

The answer is the reply's last number or date that is in neither the question nor the rule.
"""

import os
import re
import sys
from pathlib import Path

RULES = {
    "invoice": "We add a handling fee of 17 euros to every invoice.",
    "due_date": "Our bills are due 45 days after their date.",
    "shelf": "To get a part's shelf, multiply each digit by its position (1 for the leftmost), add "
    "these up, take the remainder by 89, and add 100.",
}

kind, question, expected = *sys.argv[1:], os.environ["HAMES_EXPECTED"]
rule = RULES.get(kind, "")
value = re.compile(r"\d{4}-\d\d-\d\d" if kind == "due_date" else r"\d+(?:\.\d+)?")
given = set(value.findall(f"{question} {rule}")) - {expected}
reply = re.sub(r"(?<=\d),(?=\d{3})|\.0+\b", "", Path(os.environ["HAMES_REPLY"]).read_text())
if [each for each in value.findall(reply) if each not in given][-1:] != [expected]:
    sys.exit(f"Wrong. {rule}".strip())
