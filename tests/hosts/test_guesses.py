"""A background host tells its user which encoding it took."""

from support.server import Server
from support.world import until


def test_a_legacy_input_is_named_in_a_notice(world, hosts):
    world.write("a.txt", "코드를 고치기 전에 테스트를 실행하세요.\n".encode("cp949"))
    with Server(["Read."]) as server:
        root = hosts.detach(server, "@a.txt")
        (notice,) = until(lambda: [e for e in world.journal(root) if e["type"] == "notice"])
    assert "a.txt is not Unicode, and was read as cp949" in notice["text"]
