"""What a name in `allow_hosts` covers. Nothing here makes a connection."""

import pytest

from hames.agent.prompt import system_prompt
from hames.config import Home, Settings, UsageError, check, load_settings
from hames.config.hosts import Host
from hames.features.network.addresses import kind_of
from hames.features.network.registries import PUBLIC, registries
from hames.sandbox import Policy, landlock, report, seatbelt
from hames.sandbox.policy import Route


@pytest.mark.parametrize(
    "allowed, covered, not_covered",
    [
        ("Docs.Test.", ["docs.test:443", "docs.test:22"], ["a.docs.test:443", "xdocs.test:443"]),
        ("*.wild.test", ["a.wild.test:80", "a.b.wild.test:1"], ["wild.test:80", "xwild.test:80"]),
        ("https://docs.test:8443/a", ["docs.test:8443"], ["docs.test:443", "docs.test"]),
        ("192.0.2.7", ["192.0.2.7:80"], ["192.0.2.70:80"]),
        ("*.2.7", ["a.2.7:80"], ["192.0.2.7:80"]),
        ("2001:db8::7", ["[2001:DB8:0::7]:80"], ["[2001:db8::8]:80"]),
        ("localhost:3000", ["127.0.0.1:3000", "[::1]:3000"], ["localhost:3001", "127.0.0.2:3000"]),
        ("bücher.test", ["xn--bcher-kva.test:443"], ["bucher.test:443"]),
    ],
)
def test_what_a_name_covers(allowed, covered, not_covered):
    rules = [Host.parse(name) for name in check({"allow_hosts": allowed}, "test")["allow_hosts"]]
    assert [name for name in covered + not_covered if Host.parse(name).is_among(rules)] == covered


@pytest.mark.parametrize("name", ["*", "a.*.test", "a.test,b.test", "a b", "a:0", "a:99999", " "])
def test_a_wrong_name_is_refused_with_examples(name):
    with pytest.raises(UsageError, match=r"is not a host.*\*\.example\.org"):
        check({"allow_hosts": [name]}, "test")


@pytest.mark.parametrize(
    "kind, addresses",
    [
        ("forbidden", ["169.254.169.254", "fe80::1", "fd00:ec2::254", "100.100.100.200"]),
        ("forbidden", ["::ffff:169.254.169.254", "64:ff9b::a9fe:a9fe", "224.0.0.1"]),
        ("loopback", ["127.0.0.1", "127.9.9.9", "::1", "::ffff:127.0.0.1", "0.0.0.0", "::"]),
        ("ordinary", ["192.0.2.7", "10.0.0.7", "2001:db8::7", "64:ff9b::c000:207"]),
    ],
)
def test_where_a_name_may_lead(kind, addresses):
    assert {kind_of(address) for address in addresses} == {kind}


def test_the_preset_has_the_users_indexes_but_none_that_a_cell_could_write(world):
    files = {
        ".config/pip/pip.conf": "[global]\nindex-url = https://me:p@ss@pip.test/simple\n"
        "extra-index-url =\n    http://extra.test:8080/a\n    https://more.test\n"
        "proxy = http://proxy.test:1\n# index-url = https://old.test\n",
        ".config/uv/uv.toml": '[[index]]\nurl = "https://uv.test/simple"\n',
        ".npmrc": "registry=https://npm.test/\n@my:registry=https://scope.test\n"
        "init-author-url=https://me.test\n",
    }
    for name, text in files.items():
        (world.user / name).parent.mkdir(parents=True, exist_ok=True)
        (world.user / name).write_text(text)
    planted = world.write("pip.conf", "[global]\nindex-url = https://planted.test")
    env = {"HOME": str(world.user), "PIP_CONFIG_FILE": str(planted)}
    env |= {"UV_INDEX": "mine=http://localhost:3141/a", "HOMEPAGE": "https://me.test"}
    policy = Policy("workspace", world.project, writable=(world.project,))
    found = {str(host) for host in registries(env, policy)}
    own = {f"{name}.test:443" for name in ("pip", "more", "uv", "npm", "scope")}
    assert {name for name in found if ".test" in name} == own | {"extra.test:8080"}
    assert found >= {*PUBLIC, "localhost:3141"}


def test_later_settings_close_the_network_further_and_a_project_cannot_open_it(world):
    world.home.mkdir()
    (world.home / "config.toml").write_text('allow_hosts = ["a.test", "b.test"]')

    def hosts(project="", **flags):
        world.write(".hames/config.toml", project)
        return load_settings(Home.find(world.env), world.project, flags)[0].allow_hosts

    assert hosts(network=False) == ()
    assert hosts(network=False, allow_hosts=["c.test"]) == ("c.test",)
    assert hosts('allow_hosts = ["a.test"]') == ("a.test",)
    assert hosts('allow_hosts = ["c.test"]') == hosts("allow_hosts = []") == ("a.test", "b.test")


def test_the_base_prompt_promises_only_what_the_network_allows():
    def promises(**settings):
        text = system_prompt(Settings(**settings))
        return "fetch(" in text, "installed on first use" in text

    assert promises() == promises(allow_hosts=("registries",)) == (True, True)
    assert promises(allow_hosts=("docs.test",)) == (True, False)
    assert promises(network=False) == (False, False)


@pytest.mark.skipif(not landlock.abi(), reason="needs Landlock")
def test_doctor_says_that_only_strict_mode_is_airtight(mode):
    def airtight(**more):
        rows = report(Settings(sandbox=mode, allow_hosts=("docs.test",), **more))
        return next(holds for what, holds, _ in rows if what.startswith("Only allowed hosts"))

    assert airtight() == (mode == "strict")
    assert not airtight(allow_ports=(22,))


def test_the_macos_profile_opens_the_proxy_only_on_loopback(tmp_path):
    policy = Policy("workspace", tmp_path, network=False, proxy=Route(4000))
    opened = [
        line for line in seatbelt.prefix(policy)[2].split("\n") if "allow network-out" in line
    ]
    assert opened == ['(allow network-outbound (remote ip "localhost:4000"))']
