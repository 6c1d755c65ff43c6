"""`allow_hosts` through the real command. Every server is the test's own, on loopback."""

import json
import shutil
import socket
import sys
from pathlib import Path

import pytest
from support.hosts import by_turn
from support.lab import experiment, run_trials
from support.plain_server import plain_server
from support.server import Server, cell

pytestmark = pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")

ALLOW = ("--allow-host", "docs.test", "--allow-host", "*.wild.test")
CURL = "async def curl(words): return (await bash(f'curl -sS {words}')).output.strip()\n"
RAW = """
import base64, socket
login, _, place = os.environ["HTTP_PROXY"][7:].rpartition("@")
TOKEN = f"Proxy-Authorization: Basic {base64.b64encode(login.encode()).decode()}\\r\\n"
def send(text):
    link = socket.create_connection(place.split(":"))
    link.sendall(text.encode())
    return link
"""
OWN_SERVER = """
from http.server import *
import threading
server = HTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler)
SimpleHTTPRequestHandler.log_message = lambda *_: None
threading.Thread(target=server.serve_forever).start()
Path("port").write_text(str(server.server_port))
Path("page").write_text("mine")
"""


def hello(request):
    return 200, {}, b"hello"


@pytest.mark.setting("allow_hosts")
def test_only_allowed_hosts_are_reached(world, internet, mode):
    urls = "https://docs.test/a https://a.wild.test/b http://docs.test/c?d"
    chunked = "-H 'Transfer-Encoding: chunked' -H 'Host: new.test' -d sent http://docs.test/e"
    direct = f"import socket; socket.create_connection(('127.0.0.1', {internet.port}))"
    script = [
        f"{CURL}print(await curl({urls!r}), await curl({chunked!r}))",
        "r = await bash('curl -s https://new.test http://wild.test:8080 >/dev/null')",
        direct,
        OWN_SERVER + "print(await curl('localhost:$(cat port)/page'))",
        "print(await curl('http://new.test'), os.environ)",
    ]
    with Server(by_turn(*map(cell, script))) as server:
        allowed, hidden, bypass, own, plain = world.run(server, *ALLOW, "--sandbox", mode).outputs
    assert allowed.split() == [
        *(word for url in [*urls.split(), "http://docs.test/e"] for word in ("at", url)),
        "sent",
    ]
    assert [each.headers["host"] for each in internet.requests][3:] == ["docs.test"]
    assert "new.test, wild.test:8080" in hidden and "--allow-host new.test" in hidden
    assert "PermissionError" in bypass or "ConnectionRefusedError" in bypass
    assert own == "mine"
    assert plain.startswith("The sandbox of hames does not allow the host new.test.")
    assert "127.0.0.1:" in plain and f"127.0.0.1:{internet.port}" not in plain
    assert "closed, but for docs.test, *.wild.test" in server.requests[0].text


def test_a_grant_works_at_once_and_revoking_closes_it(world, hosts, internet):
    tunnel = """
await permit(host="new.test", reason="the manual")
print(await curl("https://new.test/a"))
link = send(f"CONNECT new.test:80 HTTP/1.0\\r\\n{TOKEN}\\r\\n"); link.recv(999)
def get():
    link.sendall(b"GET /b HTTP/1.1\\r\\n\\r\\n")
    data = b""
    while not data.endswith(b"/b ") and (more := link.recv(999)): data += more
    return data[-21:]
print(get())"""
    first = [cell(f"{CURL}{RAW}r = await curl('https://new.test')"), cell(tunnel), "done"]
    with Server(by_turn(*first, cell("print(get(), await curl('https://new.test'))"))) as server:
        root = hosts.detach(server, *ALLOW)
        assert hosts.question(root).access.target == "new.test"
        world.hames("allow", root, "--for", "session")
        hosts.outputs(root)
        world.hames("command", root, "allow", "revoke", "all")
        world.hames("send", root, "Again.", "--wait")
        refused, granted, revoked = hosts.outputs(root)
    assert 'await permit(host="new.test", reason="…")' in refused
    assert granted.startswith("at https://new.test/a\nb'at http://new.test/b '")
    assert "next cell" not in granted
    assert revoked.startswith("b'' curl: (") and "403" in revoked and "permit(" in revoked
    assert len(internet.requests) == 2


@pytest.mark.slow
def test_without_a_network_a_granted_host_works_from_the_next_cell(world, hosts, internet):
    get = "print(kept, await fetch('https://docs.test/a'))"
    script = ["kept = 1\n" + get, "await permit(host='docs.test', reason='r')", get]
    with Server(by_turn(*map(cell, script))) as server:
        root = hosts.detach(server, "--no-network")
        hosts.question(root)
        world.hames("allow", root)
        refused, granted, after = hosts.outputs(root)
    assert 'await permit(host="docs.test"' in refused
    assert "next cell" in granted
    assert after.startswith("1 at https://docs.test/a")


@pytest.mark.slow
def test_a_variable_keeps_its_running_job_in_the_kernel_that_a_grant_brings(world, hosts):
    script = [
        "job = bash('until [ -e go ]; do sleep 0.05; done; echo built', background=True)",
        "await permit(host='docs.test', reason='r')",
        "Path('go').touch()\nprint((await job).output, job is jobs[1])",
    ]
    with Server(by_turn(*map(cell, script))) as server:
        root = hosts.detach(server, "--no-network")
        hosts.question(root)
        world.hames("allow", root)
        after = hosts.outputs(root)[2]
    assert after.startswith("built\n True") and "Restored: job." in after


def test_the_proxy_refuses_strangers_and_bad_requests(world, internet):
    second = "GET http://new.test/b HTTP/1.1\\r\\nHost: new.test\\r\\n\\r\\n"
    code = f"""{RAW}
for text in (
    "CONNECT docs.test:443 HTTP/1.0\\r\\n\\r\\n",
    "GET http://docs.test/ HTTP/1.0\\r\\nProxy-Authorization: Basic YTpi\\r\\n\\r\\n",
    "\\x05\\x01\\x00",
    f"GET /a HTTP/1.0\\r\\n{{TOKEN}}\\r\\n",
    f"CONNECT *.wild.test:443 HTTP/1.0\\r\\n{{TOKEN}}\\r\\n",
    "GET /" + "a" * 200_000,
    f"GET http://docs.test/a HTTP/1.1\\r\\nHost: a\\r\\n{{TOKEN}}\\r\\n{second}",
):
    print(send(text).makefile().read().split()[1])"""
    assert world.cells(code, args=ALLOW)[0].split() == ["407"] * 2 + ["400"] * 4 + ["200"]
    assert [each.url for each in internet.requests] == ["http://docs.test/a"]


@pytest.mark.slow
def test_the_users_services_on_loopback_are_closed_until_they_are_named(world, internet, mode):
    with plain_server(hello) as named, plain_server(hello) as other, socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        script = [
            f"{CURL}print(await curl('{named.url}'), await curl('--noproxy \"*\" {named.url}'))",
            f"print(await curl('{other.url}'))",
            f"(await bash('curl -s localhost:{unused.getsockname()[1]}')).exit_code > 0",
        ]
        flags = ["--allow-host", named.url, "--sandbox", mode]
        both, refused, nobody = world.cells(*script, args=flags)
    assert both == "hello hello"
    assert other.requests == [] and "--allow-host localhost:" in refused
    assert nobody == "True"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has 127.0.0.2")
def test_a_large_body_passes_both_ways_without_the_users_proxy(world, internet, mode):
    with plain_server(lambda request: (200, {}, request.body), "127.0.0.2") as echo:
        post = f"curl -sS --data-binary @sent {echo.url}"
        line = f"head -c 5000000 /dev/urandom >sent; {post} | cmp - sent && {post} -p | cmp - sent"
        code = f"r = await bash({line!r}); r.exit_code, r.output"
        flags = ["--allow-host", "127.0.0.2", "--sandbox", mode]
        assert world.cells(code, args=flags) == ["(0, '')"]
    assert [each.headers["proxy-authorization"] for each in echo.requests] == [None, None]


def test_gates_hooks_and_jobs_go_through_the_proxy(world, internet):
    hook = '[{on = "end", command = "curl -s https://docs.test/hook"}]'
    gate = "curl -fs localhost:$(cat port)/page https://docs.test/gate && test -e ready"
    gate = f"curl -s https://new.test; {gate}"
    script = [cell(OWN_SERVER + "job = bash('curl -s https://docs.test/job', background=True)")]
    script += [cell("await job"), "done", cell("Path('ready').touch()")]
    with Server(by_turn(*script)) as server:
        ran = world.run(server, *ALLOW, "--gate", gate, "--set", f"hooks={hook}")
    assert ran.result["status"] == "done"
    assert {each.url[18:] for each in internet.requests} == {"job", "gate", "hook"}
    assert "refused to connect to new.test" in server.requests[3].text
    assert any("/allow host new.test" in notice["text"] for notice in ran.of("notice"))


@pytest.mark.slow
def test_the_installer_reaches_the_users_index_only_as_a_registry(world, internet):
    world.env["UV_INDEX_URL"] = "http://index.test/missing"
    (refused,) = world.cells("import xlrd", args=ALLOW)
    assert "was refused" in refused and "--allow-host index.test" in refused
    assert internet.requests == []
    world.cells("import xlrd", args=["--allow-host", "registries"])
    assert internet.requests[0].url == "http://index.test/missing/xlrd/"


@pytest.mark.slow
def test_the_route_outlasts_an_interrupt_and_serves_a_protected_gate(world, internet, mode):
    world.write("tests/a", "")
    get = cell(f"{CURL}print(await curl('https://docs.test/a'))")
    flags = ["--sandbox", mode, "--cell-timeout", "3", "--protect", "tests/**"]
    flags += ["--gate", "curl -fs https://docs.test/gate"]
    with Server(
        by_turn(
            cell("Path('new').touch(); import subprocess; subprocess.run(['sleep', '600'])"), get
        )
    ) as server:
        ran = world.run(server, *ALLOW, *flags)
    assert "Interrupted" in ran.outputs[0] and "new kernel" not in ran.outputs[0]
    assert (ran.outputs[1], ran.result["status"]) == ("at https://docs.test/a", "done")


@pytest.mark.slow
def test_a_sandboxed_tool_server_goes_through_the_proxy(world, internet):
    program = Path(__file__).parents[1] / "support/mcp_plain.py"
    line = f"curl -s https://docs.test/mcp https://new.test >&2; exec {sys.executable} {program}"
    servers = {"mcpServers": {"plain": {"command": "sh", "args": ["-c", line]}}}
    world.write(".mcp.json", json.dumps(servers))
    (told,) = world.cells("await mcp.call_tool('plain', 'echo', {})", args=ALLOW)
    assert "fine" in told and "refused to connect to new.test" in told
    assert [each.url for each in internet.requests] == ["https://docs.test/mcp"]


@pytest.mark.slow
def test_the_labs_grader_goes_through_the_proxy(world, internet):
    command = "curl -fs https://docs.test && ! curl -fs https://new.test"
    with Server(lambda seen: "done") as server:
        rows = [{"id": "t", "prompt": "Go.", "command": command}]
        experiment(world, server, rows, baseline='allow_hosts = ["docs.test"]')
        assert float(run_trials(world)["baseline", "t"]["score"]) == 1


TOOLS = {
    "pip": "pip download --disable-pip-version-check --trusted-host docs.test -i {}/ one",
    "uv": f"uv pip install --python {sys.executable} --target out -i {{}}/ one",
    "npm": "npm view --no-update-notifier --cafile $SSL_CERT_FILE --registry {}/ one",
    "cargo": "cargo info --index sparse+{}/ one",
    "go": "GOTOOLCHAIN=local GOSUMDB=off GOPROXY={} go list -m one.test/one@v1.0.0",
    "git": "git ls-remote {}",
    "wget": "wget -q {}",
    "node": """node -e 'fetch("{}")'""",
    "sh": f"""{sys.executable} -c 'import requests; requests.get("{{}}")'""",
}


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_common_tools_find_the_proxy(world, internet, scheme):
    names = [name for name in TOOLS if shutil.which(name)]
    if scheme == "https":  # these do not take an authority from the usual variables
        names = [name for name in names if name not in ("uv", "cargo", "git", "wget")]
    (world.user / ".config/go/telemetry").mkdir(parents=True)
    (world.user / ".config/go/telemetry/mode").write_text("off\n")
    for name in ("RUSTUP_HOME", "PYENV_ROOT"):
        world.env[name] = str(Path.home() / f".{name.partition('_')[0].lower()}")
    world.env["RUSTUP_AUTO_INSTALL"] = "0"
    lines = [TOOLS[name].format(f"{scheme}://docs.test/missing/{name}") for name in names]
    told = world.cells(f"print(await bash({'; '.join(lines)!r}))", args=ALLOW)
    assert {each.url.split("/")[4] for each in internet.requests} == {*names}, told
