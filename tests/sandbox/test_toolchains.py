"""Real tools in the default sandbox, for an ordinary user who has set up a project with them.

The package that the user has downloaded is then withdrawn from the registry, so it must be found.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.registry import DEBIAN_MAVEN, Registry
from support.server import Server
from support.toolchains import TOOLS, require_overlays
from support.world import World, cells_then_done

from hames.workspace.folder import SafeFolder

pytestmark = [
    pytest.mark.slow,
    pytest.mark.unforked,
    pytest.mark.timeout(900),
    pytest.mark.skipif(not os.geteuid(), reason="for an ordinary user: .ci/steps/toolchains.sh"),
]
QUICK_JAVA = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


class User(World):
    """The project and hames's data are in the home, and the home is in no temporary folder."""

    def __init__(self, folder):
        super().__init__(folder)
        self.registry = Registry(folder / "registry")
        self.home, self.project = self.user / ".local/share/hames", self.user / "app"
        self.project.mkdir()
        self.stop = "true"
        self.env = {name: value for name, value in self.env.items() if name.startswith("GIT_")}
        self.env |= {
            "HOME": str(self.user),
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "MAMBA_ROOT_PREFIX": f"{self.user}/micromamba",
            "RUSTUP_HOME": os.environ.get("RUSTUP_HOME", f"{Path.home()}/.rustup"),
            "POETRY_KEYRING_ENABLED": "false",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "VIRTUALENV_NO_PERIODIC_UPDATE": "1",
            # Java takes the home from the password file.
            "JAVA_TOOL_OPTIONS": f"-Duser.home={self.user} {QUICK_JAVA}",
        }

    def set_up(self, tool):
        is_java = tool.program in ("mvn", "gradle")
        if not shutil.which(tool.program) or (is_java and not (DEBIAN_MAVEN / "junit").exists()):
            assert not os.environ.get("HAMES_TEST_ALL_TOOLS"), f"{tool.program} is not installed"
            pytest.skip(f"{tool.program} is not installed")
        for name, text in tool.files.items():
            text = text.replace("URL", self.registry.url)
            self.write(name.replace("~", ".."), text.replace("FOLDER", str(self.registry.folder)))
        self.stop = tool.stop
        self.shell(tool.set_up)

    def shell(self, command):
        done = subprocess.run(
            command, shell=True, cwd=self.project, env=self.env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr

    def finish(self, process, input=None):
        process.communicate(input, timeout=800)  # Gradle needs longer than the usual limit
        return super().finish(process)

    def bash(self, command, *flags):
        """Run a command in a cell. Returns the run, and what the cell showed."""
        code = f"r = await bash({command!r}); print(r.exit_code, r.output)"
        with Server(cells_then_done([code])) as server:
            ran = self.run(server, "--set", "gate_retries=0", *flags)
        return ran, ran.outputs[0]

    def own_files(self):
        """The content of every file in the home that is not the project's or hames's."""
        others = ("app", ".local/share/hames", ".cache/pypoetry/virtualenvs", ".gradle/daemon")
        left_out = tuple(f"{self.user}/{name}/" for name in others)
        files = (path for path in self.user.rglob("*") if not str(path).startswith(left_out))
        # Gradle's daemon goes on renewing its locks.
        kept = (path for path in files if path.is_file() and path.suffix != ".lock")
        return {path: hash(path.read_bytes()) for path in kept}


@pytest.fixture
def user():
    folder = Path(tempfile.mkdtemp(prefix="hames-test-", dir=Path.home())).resolve()
    made = User(folder)
    yield made
    made.shell(made.stop)
    made.close()
    made.registry.close()
    SafeFolder(folder.parent, force=True).remove(folder.name, contents=True)


@pytest.mark.parametrize("name", TOOLS)
def test_a_dependency_is_added_and_the_users_shell_still_works(user, name):
    require_overlays()
    user.set_up(tool := TOOLS[name])
    user.registry.withdraw("one")
    before = user.own_files()
    ran, shown = user.bash(f"{tool.add} && {tool.check}", "--gate", tool.check)
    assert shown.startswith("0"), shown
    assert (ran.code, ran.result["gates_passed"]) == (0, True), ran.result["text"]
    assert user.own_files() == before
    user.shell(f"{tool.check} && {tool.again}")
    assert not (user.project / ".pnpm-store").exists()


@pytest.mark.parametrize("name", ["conda", "cargo", "go", "maven", "pre-commit"])
def test_downloads_are_found_without_overlays(user, name):
    user.set_up(tool := TOOLS[name])
    user.registry.withdraw("one")
    before = user.own_files()
    _, shown = user.bash(f"{tool.add} && {tool.check}", "--set", "cache_overlays=false")
    assert shown.startswith("0"), shown
    assert user.own_files() == before


@pytest.mark.parametrize("name", ["uv", "pnpm"])
def test_other_packages_are_downloaded_again_without_overlays(user, name):
    user.set_up(tool := TOOLS[name])
    flags = ["--gate", tool.check, "--set", "cache_overlays=false"]
    ran, shown = user.bash(tool.add, *flags)
    assert (ran.code, ran.result["gates_passed"]) == (0, True), shown
    user.shell(tool.check)


def test_a_named_conda_environment_is_found_and_can_be_opened(user):
    user.set_up(TOOLS["conda"]._replace(set_up="micromamba create -y -n app one"))
    install = "micromamba run -n app one && echo found && micromamba install -y -n app two"
    place = f"{user.user}/micromamba/envs/app"
    _, shown = user.bash(install)
    assert "found" in shown and f"The sandbox refused to write {place}" in shown, shown
    _, shown = user.bash(f"{install} && micromamba run -n app two", "--allow-write", place)
    assert shown.startswith("0"), shown


@pytest.mark.parametrize("name", ["uv", "conda", "npm", "cargo", "go"])
def test_a_download_without_the_network_is_blamed_on_the_sandbox(user, name):
    user.set_up(tool := TOOLS[name])
    user.env |= dict.fromkeys(
        ("UV_HTTP_RETRIES", "CARGO_NET_RETRY", "npm_config_fetch_retries"), "0"
    )
    _, shown = user.bash(f"{tool.add} && {tool.check}", "--no-network")
    assert not shown.startswith("0") and "The sandbox has the network turned off" in shown, shown


def test_protected_tests_are_guarded_and_run_beside_the_overlays(user):
    require_overlays()
    user.set_up(tool := TOOLS["go"])
    user.registry.withdraw("one")
    flags = ["--gate", tool.check, "--protect", "*_test.go"]
    ran, shown = user.bash(f"{tool.add} && ! (echo >> app_test.go)", *flags)
    assert shown.startswith("0"), shown
    assert (ran.code, ran.result["gates_passed"]) == (0, True), ran.result["text"]


def test_a_kernel_gains_no_rights_from_its_namespace_and_can_open_sockets(user):
    (user.user / ".cache").mkdir()
    user.write("read-only", "").chmod(0o400)
    code = "import multiprocessing, os\nwith multiprocessing.Manager() as manager:\n"
    code += "    print(manager.dict(), os.access('read-only', os.W_OK, effective_ids=True))"
    assert user.cells(code) == ["{} False"]
