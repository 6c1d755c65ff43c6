"""Reading task files, and scoring replies."""

import csv
import gzip
import io
import json
import re
import sys
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.lab import jsonl, shared

from hames.config import UsageError
from hames.lab.environments.arc import level_score, rhae
from hames.lab.tasks import Task, load_tasks, would_affect_tasks
from hames.lab.tasks.aggregate import aggregation_tasks, labelled
from hames.lab.tasks.scoring import SCORERS

EXAMPLES = Path(__file__).parents[2] / "examples/lab"
CLEAN = 'id,prompt,answer,grader\na,"Two\nlines, café",1234.5,numeric\nb,"Say ""hi""",hi,\n'
SEMICOLONS = 'id;prompt;answer;grader\na;"Two\nlines, café";1.234,5;numeric\nb;"Say ""hi""";hi;\n'
ROWS = [
    {"id": "a", "prompt": "Two\nlines, café", "answer": 1234.5, "grader": "numeric"},
    {"id": "b", "prompt": 'Say "hi"', "answer": "hi"},
]


@pytest.fixture
def load(tmp_path):
    def loaded(data, name="tasks.csv"):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return load_tasks([name], tmp_path)

    return loaded


def score(task, reply):
    return SCORERS[task.grader](task, reply)


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode("cp1252"),
        SEMICOLONS.replace(";", "\t").encode("utf-16"),
        "sep=;\n" + SEMICOLONS,
        "Our tasks,,,\n,,,\n" + CLEAN.replace("\nb", "\n,,,\n\nb") + ",,,\n",
        CLEAN.replace("id,prompt,answer,grader", "ID, Prompt ,ANSWER,Grader,Notes,,"),
        CLEAN.replace("1234.5,numeric", '"1,234.50",Numeric '),
        gzip.compress(CLEAN.encode()),
        jsonl(ROWS).replace("\n", "\r\n\r\n").encode("utf-16"),
        json.dumps(ROWS[::-1], indent=2),
    ],
    ids=range(10),
)
def test_files_as_they_are_saved_read_like_the_clean_one(load, data):
    clean = load(CLEAN)
    assert [(t.prompt, t.answer) for t in clean.tasks] == [
        ("Two\nlines, café", "1234.5"),
        ('Say "hi"', "hi"),
    ]
    assert load(data).version == clean.version
    assert load(CLEAN.replace(",hi,", ",ho,")).version != clean.version


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (CLEAN + "c,,1,\n", "line 5: `prompt` is empty"),
        (CLEAN + "c,Sum,,\n", "line 5: `answer` is empty"),
        (CLEAN + "a,Again,1,\n", "line 5: the id 'a' is taken by .* line 2"),
        (CLEAN + "c,One, two,3,exact\n", "line 5: 5 values for 4 columns"),
        (CLEAN + 'c,"Open,1,\nd,x,1,\n', "line 5: a quote is not closed"),
        (CLEAN + 'c,Sum,"1,234",numeric\n', "line 5: .* ambiguous. Write 1234 or 1.2340"),
        (SEMICOLONS + "c;Sum;1.234;numeric\n", "line 5: .* ambiguous"),
        (CLEAN + "c,Sum,nan,numeric\n", "line 5: .* not a number"),
        (CLEAN + "c,Sum,(,regex\n", "line 5: .* not a regular expression"),
        (CLEAN + "c,Sum,1,numerc\n", "line 5: .* Did you mean 'numeric'"),
        (CLEAN + "c,Sum,#REF!,\n", "line 5: .* spreadsheet error"),
        (CLEAN + "c,,1,\nd,,1,\n", "(?s)line 5: .*line 6: "),
        (CLEAN.replace("grader", "gradr"), "no column 'gradr'"),
        ("question,answer\nWhy?,So\n", "no header row that names the columns id, prompt"),
        (jsonl(ROWS) + '\n{"id": "c", "prompt": }\n', "line 4: this is not valid JSON"),
        (jsonl([ROWS[1] | {"files": {"../x": ""}}]), "line 1: .* outside the workspace"),
        (jsonl([ROWS[1] | {"workspace": "."}]), "line 1: .* would get the answers"),
        (b"PK\x03\x04\0\0", "is a workbook. Save it as CSV"),
        ("id,prompt,answer\n", "There is no task"),
        ("question,context,answer\nWhere?,Here,Paris (France)\n", "line 2: .* `prompt`, not"),
        ("prompt,command,files\nFix,true,{broken\n", "line 2: `files` is a JSON object"),
    ],
    ids=range(21),
)
def test_a_bad_row_is_named_by_its_line(load, data, message):
    with pytest.raises(UsageError, match=message):
        load(data)


@settings(max_examples=40)
@given(
    st.lists(st.text("ab ,;\t|\"'\né{", min_size=1).map(str.strip).filter(bool), min_size=1),
    st.sampled_from(",;\t"),
)
def test_whatever_a_csv_writer_writes_is_read_back(load, texts, delimiter):
    writer = csv.writer(out := io.StringIO(), delimiter=delimiter)
    writer.writerows([("id", "prompt", "answer"), *((n, t, t) for n, t in enumerate(texts))])
    assert [(t.prompt, t.answer) for t in load(out.getvalue()).tasks] == [(t, t) for t in texts]


@settings(max_examples=60)
@given(st.text('ab,;"\n\r{}[]:\0', max_size=30), st.sampled_from(["", CLEAN, jsonl(ROWS)]))
def test_no_file_ends_in_a_traceback(load, text, start):
    try:
        assert load(start + text).tasks
    except UsageError as error:
        assert "tasks.csv" in str(error)


@pytest.mark.parametrize(
    ("grader", "answer", "right", "wrong"),
    [
        ("exact", "Paris", ["paris.", "**Paris**", "So:\nAnswer: Paris"], ["Not Paris", ""]),
        ("exact", "...", ["..."], ["", "**"]),
        ("exact", ".5", [".5"], ["5"]),
        ("exact", "**kw", ["`**kw`", "****kw**", "**Answer:** **kw."], ["*kw", "kw", "**kw**"]),
        ("exact", "a*", ["A*", "**`a*`**"], ["a", "*a*", "a**"]),
        ("numeric", "-1234.5", ["It is −1,234.50.", "-1.2345e3"], ["1234.5", "-1234.5 or 3"]),
        ("numeric", "7", ["3-7", "x = 7.", "**7**"], ["17", "0.7", "seven", "v7"]),
        ("numeric", "-5", ["It is -$5.", "$-5", "-€5", "−£5", "-US$ 5", r"$-\$5$"], ["$5"]),
        ("numeric", "5", ["- $5", "3-$5", "$3-$5", "3€-5€", "3%-5%", "$3$-$5$"], ["-$5", "-USD 5"]),
        ("numeric", "-1234.5", ["**-$1,234.50**", "-€1.234,50"], ["$1,234.50"]),
        ("numeric", "-7", ["Answer: –7"], ["3–7", "Answer – 7"]),
        ("numeric", "0.5", ["1/2", "It is 4/8."], ["1/2/2030", "2/1"]),
        ("numeric", "2", ["4/2", "on 3/1/2", "step 3 4/2"], ["1/2", r"\frac{1}{2}"]),
        ("numeric", "1.5", ["1 1/2", r"$1\frac{1}{2}$", r"1 \tfrac{1}{2}", r"\dfrac{3}{2}"], []),
        ("numeric", "-0.5", [r"-\frac{1}{2}", r"\frac{-1}{2}"], [r"\frac{1}{2}", "-1 1/2"]),
        ("numeric", "1500000", ["1.5 x 10^6", r"$1.5 \times 10^{6}$", "15*10**5"], ["1.5×10^-6"]),
        ("numeric", "1024", ["2^10", "$2^{10}$", "1\u00a0024"], ["2^10.5", "x^2^10"]),
        ("numeric", "1000000001", ["1000000001"], ["1000000002"]),
        ("numeric", "1234", [r"\boxed{1{,}234}", r"$1\,234$", "1\u202f234"], ["1 234"]),
        ("numeric", "3.5", ["3,5", "Antwort: 3,50."], ["3, 5", "1,3,5", "35"]),
        ("numeric", "5.0", ["5", "5.00", "1,3,5"], ["3,5"]),
        ("numeric", "0.125", ["0,125"], ["125"]),
        ("numeric", "1234.5", ["1.234,5", "1234,5", "1\u00a0234,5"], ["1,2345"]),
        ("regex", r"^\d{4}$", ["2030\n"], ["in 2030"]),
        ("pairs", "(1, 2) (3, 4)", ["(4,3)\n( 2 , 1 ) (1, 2)"], ["(1, 3)", "none"]),
        ("pairs", "", ["There are none."], ["(1, 2)"]),
        (
            "longbench",
            "B",
            ["The correct answer is **(B)**", "The correct answer is B"],
            ["", "B", "The correct answer is (A). The correct answer is (B)"],
        ),
    ],
)
def test_graders(grader, answer, right, wrong):
    task = Task(id="", prompt="", answer=answer, grader=grader)
    assert [score(task, reply) for reply in right + wrong] == [1] * len(right) + [0] * len(wrong)


def test_a_cell_holds_an_object_or_a_list_as_json(load):
    nested = {"files": {"a.py": "é = 1\n"}, "options": {"size": 3}, "protect": ["my tests/**"]}
    row = {"prompt": "Fix it.", "command": "true"}
    writer = csv.writer(out := io.StringIO())
    writer.writerows([[*row, *nested], [*row.values(), *map(json.dumps, nested.values())]])
    (task,) = load(out.getvalue()).tasks
    assert (task.protect, task.options) == (("my tests/**",), {"size": 3})
    assert (task,) == load(jsonl([row | nested]), "tasks.jsonl").tasks


def test_a_tolerance_makes_the_grader_numeric(load):
    (task,) = load("prompt,answer,tolerance\nRoot of 2?,1.4142,0.01\n").tasks
    assert score(task, "About 1.41") == 1


def test_a_folder_gives_all_its_tables_gzipped_or_not(tmp_path):
    (tmp_path / "a.jsonl").write_text(jsonl(ROWS[:1]))
    (tmp_path / "b.JSONL.gz").write_bytes(gzip.compress(jsonl(ROWS[1:]).encode()))
    assert [task.id for task in load_tasks(["."], tmp_path).tasks] == ["a", "b"]


def test_a_report_may_replace_a_report_but_not_tasks(tmp_path):
    (tmp_path / "tasks.csv").write_text(CLEAN + "c,,a bad row,\n")
    (tmp_path / "old.csv").write_text("variant,task,score\nbaseline,a,1\n")
    paths = [tmp_path / name for name in ("tasks.csv", "old.csv", "new.csv", "new.html")]
    assert [would_affect_tasks(path, []) for path in paths] == [True, False, False, False]
    assert [would_affect_tasks(path, [str(tmp_path)]) for path in paths] == [
        True,
        True,
        True,
        False,
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8_is_refused_and_half_a_character_is_replaced(load, tmp_path):
    (tmp_path / "start").mkdir()
    (tmp_path / "start/caf\udce9.txt").touch()
    for data, name in [(CLEAN, "caf\udce9.csv"), ("prompt,answer,workspace\na,1,start", "t.csv")]:
        with pytest.raises(UsageError, match=r"caf\\udce9.* is not UTF-8"):
            load(data, name)
    (task,) = load(jsonl([ROWS[1] | {"files": {"a": "\ud83d"}}]), "t.jsonl").tasks
    assert task.files["a"].data == b"?"


def test_groups_that_differ_only_in_case_are_one(load):
    tasks = load("prompt,answer,group\na,1,Maths\nb,1,maths \nc,1,MATHS\n").tasks
    assert {task.group for task in tasks} == {"maths"}


def test_many_graders_are_hidden_by_the_folder_that_holds_them(load, tmp_path):
    for n in range(150):
        (tmp_path / f"all/{n}/checks").mkdir(parents=True)
    rows = "".join(f"p{n},true,all/{n}/checks\n" for n in range(150))
    hidden = load(f"prompt,command,checks\n{rows}").hidden
    assert {str(tmp_path / "all"), str(tmp_path / "tasks.csv")} <= set(hidden)
    assert len(hidden) <= 3  # with the git folder, if there is one above


def test_the_example_tasks_and_tolerance():
    tasks = {task.id: task for task in load_tasks(["tasks.csv"], EXAMPLES).tasks}
    assert [score(tasks["root"], reply) for reply in ("1.41", "1.4242", "1.4")] == [1, 1, 0]


def oolong_row(**values):
    row = {"context_window_id": 1, "context_window_text": "text", "question": "How many?"}
    return row | {"context_window_text_with_labels": "LEAK", "task_group": "counting"} | values


def test_oolong_scores_match_the_official_scorer(load):
    vectors = json.loads(shared("oolong_vectors.json").read_text())["vectors"]
    rows = [
        oolong_row(id=n, answer=each["answer"], answer_type=each["answer_type"])
        for n, each in enumerate(vectors)
    ]
    tasks = load(jsonl(rows), "oolong.jsonl").tasks
    found = [score(task, each["output"]) for task, each in zip(tasks, vectors, strict=True)]
    assert found == [each["official"] for each in vectors]


def test_rhae_matches_the_official_toolkit():
    for each in json.loads(shared("rhae_vectors.json").read_text())["vectors"]:
        play = each["baseline"], each["actions"], each["completed"]
        assert list(map(level_score, *play)) == pytest.approx(each["level_scores"])
        assert rhae(*play) == pytest.approx(each["score"])


def test_public_sets_are_known_by_their_columns(load):
    choices = {f"choice_{letter}": letter.lower() * 3 for letter in "ABCD"}
    rows = [
        oolong_row(id=1, answer="[12]", answer_type="ANSWER_TYPE.NUMERIC"),
        oolong_row(id=2, answer=[3], answer_type="ANSWER_TYPE.NUMERIC"),
        {"id": 3, "question": "Which?", "context": "users", "answer": ["(1, 2)", "(3, 4)"]},
        {"_id": "4", "domain": "Code", "context": "c", "question": "Q", "answer": "C"} | choices,
    ]
    first, second, pairs, long = load(jsonl(rows), "all.jsonl").tasks
    assert [each.public for each in (first, pairs, long)] == [
        "OOLONG",
        "OOLONG-Pairs",
        "LongBench v2",
    ]
    assert first.cluster == second.cluster != pairs.cluster
    assert "LEAK" not in repr(first)
    assert [score(first, f"Answer: {n}") for n in (14, "9" * 400, "x")] == [0.5625, 0, 0]
    assert score(pairs, "(2, 1), (5, 6), (7, 8)") == pytest.approx(0.4)
    assert "(C) ccc" in long.prompt and long.group == "Code"


@pytest.mark.parametrize("source", ["made up", "banking77_test.csv"])
def test_generated_answers_follow_from_the_hidden_labels(load, tmp_path, source):
    path = tmp_path / "labelled.csv"
    path.write_text("Text;Category\n" + "".join(f"note {n};k{n % 7}\n" for n in range(700)))
    items = labelled(path if source == "made up" else shared(source), None, None)
    rows = list(aggregation_tasks(items, contexts=8, size=150, labels=4, seed=1))
    assert rows == list(aggregation_tasks(items[::-1], contexts=8, size=150, labels=4, seed=1))
    tasks, label_of = load(jsonl(rows), "made.jsonl").tasks, dict(items)
    assert len({task.cluster for task in tasks}) == 8
    assert {(task.public, task.group) for task in tasks} == {
        ("", group) for group in ("count", "most common", "compare", "by user")
    }
    for task in tasks:
        lines = [(u, label_of[t]) for u, t in re.findall(r"(?m)^User (\d+) \| (.*)$", task.context)]
        counts, named = (
            Counter(label for _, label in lines),
            re.findall(r"label (\S+)", task.prompt),
        )
        assert len(lines) == 150
        if task.group == "count":
            truth = counts[named[0][:-1]]
        elif task.group == "most common":
            truth = counts.most_common(1)[0][0]
        elif task.group == "by user":
            truth = Counter(u for u, label in lines if label == named[0][:-1]).most_common(1)[0][0]
        else:
            gap = counts[named[0]] - counts[re.search(r"than (\S+),", task.prompt)[1]]
            truth = "more common" if gap > 0 else "less common" if gap else "same frequency"
        assert score(task, f"Answer: {truth}") == 1
        assert score(task, "Answer: nothing") == 0


@pytest.mark.parametrize("number", [10**15 + 1, 12345678901234567890, -(3**99)])
def test_every_digit_of_a_long_whole_number_counts(load, number):
    (task,) = load(f"prompt,answer,grader\nHow many?,{number},numeric\n").tasks
    assert [score(task, reply) for reply in (f"{number:,}", f"{number + 1}")] == [1, 0]


def test_an_answer_that_a_right_reply_would_miss_is_noted(load):
    rows = [{"prompt": f"{n}?", "answer": each} for n, each in enumerate((5.0, ["a"], "5.0", 5))]
    first, second = load(jsonl(rows), "tasks.jsonl").notes
    assert "line 1: only the very text 5.0" in first and "`numeric`" in first
    assert 'line 2: only the very text ["a"]' in second and "`regex`" in second
