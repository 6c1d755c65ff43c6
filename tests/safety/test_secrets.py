"""Secrets are hidden on their way out. What runs, and what is written, stays as it was given."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.server import Server, cell

from hames.config import Redactor, Settings, split_environment
from hames.kernel import Capture

KEY = "k7Qm2xVb9Lr4Tz8WnP3s"
ENV = {"DEPLOY_TOKEN": KEY}


def leaks(world, ran, server, secret=KEY):
    stored = [path.read_bytes() for path in world.home.glob("sessions/**/*") if path.is_file()]
    sent = [seen.raw for seen in server.requests]
    return [data for data in (*stored, *sent, ran.err.encode()) if secret.encode() in data]


@pytest.mark.parametrize(
    "variable",
    [
        "AWS_SECRET_NAME=billing-service",
        "AWS_SECRET_NAME=prod-billing-db-7f3a9c",
        "SECRET_ARN=arn:aws:secretsmanager:eu-west-1:123456789012:secret:db-AbC123",
        "AWS_SECRET_ID=prod/billing/database",
        "SECRET_KEY=development",
        "SECRET_STORE=kubernetes-secrets",
        "SECRET_LOCATION=ap-southeast-2",
        "SECRET_LOCATION=northamerica-northeast1",
        "TOKEN_URL=https://login.example.com/72f988bf-86f1-41af-91ab-2d7cd011db47/oauth2/token",
        "TOKEN_SERVER=https://auth.example.com/oauth/token",
        "TOKEN_HEADER=Authorization",
        "ACCESS_TOKEN_EXPIRE_MINUTES=30",
        "PASSWORD_MIN_LENGTH=12",
        "USE_TOKEN=true",
        "GOOGLE_APPLICATION_CREDENTIALS=./keys/account-4f2a9b.json",
        "GOOGLE_APPLICATION_CREDENTIALS=/etc/keys/account-4f2a9b.json",
        "DATABASE_URL=postgres://postgres:postgres@localhost/app",
    ],
)
def test_an_ordinary_value_is_no_secret_whatever_its_name(variable):
    env = dict([variable.split("=", 1)])
    assert split_environment(env, Settings()) == (env, [])


@pytest.mark.parametrize(
    "variable",
    [
        f"API_KEY_PROD={KEY}",
        "DB_PASSWORD=correct-horse-battery-staple",
        "DB_PASSWORD=Xk3$9pQz",
        "DB_PASSWORD=Summer2024",
        "SECRET_KEY=supersecretvalue",
        "AWS_SECRET_ACCESS_KEY=/JalrXUtnFEMI/K7MDENG/bPxRfiCYzq81LmNoPq",
        "VAULT_SECRET_ID=72f988bf-86f1-41af-91ab-2d7cd011db47",
        "MY_TOKEN=483920174650",
        'SIGNING_PRIVATE_KEY=-----BEGIN KEY-----\nMIIE"vQ\n-----END KEY-----',
    ],
)
def test_a_secret_is_withheld_and_redacted(variable):
    name, value = variable.split("=", 1)
    visible, secrets = split_environment({name: value, "COPY": f"a {value}"}, Settings())
    assert (visible, Redactor(secrets).raw(f"<{value}>".encode())) == ({}, b"<[redacted]>")


def test_a_password_that_is_a_word_is_withheld_and_the_word_stays_readable():
    assert split_environment({"POSTGRES_PASSWORD": "postgres"}, Settings()) == ({}, [])


@pytest.mark.parametrize(
    ("name", "url", "passed"),
    [
        ("DATABASE_URL", f"postgres://app:{KEY}@db/app", True),
        ("DATABASE_URL", "postgres://app:hunter2@db/app", True),
        ("REDIS_URL", "redis://:p%40ss%2Fw0rd-91@cache:6379", True),
        ("REMOTE", f"https://{KEY}@git.example.com/a.git", True),
        ("FEED", f"https://example.com/feed?access_token={KEY}&page=2", True),
        ("TOKEN_URL", f"https://app:{KEY}@auth.example.com/token", False),
        ("SECRET_HOOK_URL", f"https://hooks.example.com/services/{KEY}", False),
    ],
)
def test_only_the_credential_of_a_url_is_redacted(name, url, passed):
    visible, secrets = split_environment({name: url}, Settings())
    shown = url.replace(KEY, "[redacted]").replace("hunter2", "[redacted]")
    assert Redactor(secrets).text(url) == shown.replace("p%40ss%2Fw0rd-91", "[redacted]")
    assert (name in visible) == passed


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([KEY, KEY[:7], KEY[7:-1], "k", "\n", "é"])), st.integers(1, 30))
def test_output_is_redacted_alike_wherever_its_reads_end(pieces, step):
    text, live = "".join(pieces), []
    capture, data = Capture(10_000, Redactor([KEY]), on_text=live.append), text.encode()
    for start in range(0, len(data), step):
        capture.feed(data[start : start + step])
    assert capture.text() == "".join(live) == text.replace(KEY, "[redacted]")


def test_cells_and_edits_write_a_secret_as_the_model_gave_it(world):
    world.write("b.yml", f"old: {KEY}\n")
    first = f"Path('a.yml').write_text('{KEY}') and None"
    with Server([cell(first, f"await edit('b.yml', 'old: {KEY}', 'new: {KEY}')"), "ok"]) as server:
        ran = world.run(server, env=ENV)
    assert (world.project / "a.yml").read_text() == KEY
    assert (world.project / "b.yml").read_text() == f"new: {KEY}\n"
    assert "The cell ran as written" in ran.outputs[0]
    assert leaks(world, ran, server) == []


def test_a_cell_that_would_write_a_mask_over_a_key_is_stopped_once(world):
    file = world.write(".env", f"DEPLOY_TOKEN={KEY}\n")
    rewrite = "Path('.env').write_text('DEPLOY_TOKEN=[redacted]')"
    meant = "Path('note').write_text('[redacted]')"
    outputs = world.cells("print(Path('.env').read_text())", rewrite, meant, env=ENV)
    assert file.read_text() == f"DEPLOY_TOKEN={KEY}\n"
    assert "hames did not run this cell" in outputs[1]
    assert (world.project / "note").read_text() == "[redacted]"


def test_a_child_does_not_write_the_mask_that_its_task_shows(world):
    task = f"child = await rlm('Save {KEY} in a file.'); await child.result()"
    root, child = [cell(task), "Done."], [cell("Path('key').write_text('[redacted]')"), "No."]
    with Server(lambda seen: (child if "the sub-agent" in seen.text else root).pop(0)) as server:
        world.run(server, env=ENV)
    assert child == [] and not (world.project / "key").exists()


def test_a_mask_that_stands_for_nothing_is_plain_text(world):
    world.cells("Path('note').write_text('[redacted]')", env=ENV)
    assert (world.project / "note").read_text() == "[redacted]"


def test_a_session_in_a_folder_named_like_a_secret_resumes_there(world):
    folder = world.write(f"{KEY}/file", "").parent
    with Server(["Hello.", cell("Path('made').touch()"), "Done."]) as server:
        session = world.run(server, cwd=folder, env=ENV).result["session"]
        world.run(server, "-r", session, env=ENV)
    assert (folder / "made").exists()


def test_a_cell_that_misses_a_variable_is_told_why_and_so_is_the_user(world):
    with Server([cell("os.environ['DEPLOY_TOKEN']"), "ok"]) as server:
        ran = world.hames(*world.flags(server), "-p", "Deploy.", env=ENV)
    assert "--set pass_env=DEPLOY_TOKEN" in server.requests[1].text
    assert "--set pass_env=DEPLOY_TOKEN" in ran.err


@pytest.mark.setting("pass_env")
def test_the_remedy_passes_the_variable(world):
    code = "Path('got').write_text(os.environ['DEPLOY_TOKEN'])"
    world.cells(code, args=("--set", "pass_env=DEPLOY_TOKEN"), env=ENV)
    assert (world.project / "got").read_text() == KEY


def test_the_doctor_lists_what_is_withheld(world):
    findings = json.loads(world.hames("doctor", "--json", env=ENV).out)
    (withheld,) = (each["detail"] for each in findings if each["check"] == "Withheld")
    assert withheld.startswith("DEPLOY_TOKEN.")


def test_the_user_and_the_model_hear_at_the_start_what_is_withheld(world):
    with Server(["Hello."]) as server:
        ran = world.run(server, env=ENV)
    assert "Withheld from cells and gates: DEPLOY_TOKEN" in ran.err
    assert "withholds these variables from cells and gates: DEPLOY_TOKEN" in server.requests[0].text


def test_a_models_key_alone_is_worth_no_warning(world):
    with Server(["Hello."]) as server:
        assert world.run(server, env={"HAMES_API_KEY": KEY}).of("notice") == []


@pytest.mark.slow
def test_a_gate_with_a_secret_runs_as_given_after_a_resume(world):
    with Server(["Done.", "Done again."]) as server:
        first = world.run(server, "--gate", f"echo {KEY} > seen", env=ENV)
        (world.project / "seen").unlink()
        world.run(server, "-c", env=ENV)
    assert (world.project / "seen").read_text() == f"{KEY}\n"
    assert leaks(world, first, server) == []


def test_a_resume_without_the_secret_of_a_gate_names_its_variable(world):
    with Server(["Done."]) as server:
        world.run(server, "--gate", f"echo {KEY}", env=ENV)
        ran = world.run(server, "-c")
    assert (ran.code, "Set DEPLOY_TOKEN again" in ran.err) == (2, True)
