"""Legacy files arrive right, and `edit` changes only the bytes of its match."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.server import Server, cell

from hames.guest.splicing import Source
from hames.wire.encodings import decode

KOREAN = "# 규칙\n코드를 고치기 전에 테스트를 실행하세요. 답은 항상 한국어로 합니다.\n"
CHINESE = "# 规则\n这个程序读取配置文件,然后计算每个用户的订单总额。修改代码之前请先运行测试。\n"
TAIWANESE = "# 規則\n這個程式讀取設定檔案,然後計算每個使用者的訂單總額。修改之前請先執行測試。\n"
JAPANESE = "# 規則\nコードを直す前にテストを実行して、日本語で答えてください。\n"
RUSSIAN = "# Правила\nЭта программа читает файл настроек, а затем считает сумму всех заказов.\n"
LEGACY = [
    (KOREAN, "cp949"),
    (CHINESE, "gb18030"),
    (TAIWANESE, "cp950"),
    *((JAPANESE, encoding) for encoding in ("cp932", "euc_jp", "iso2022_jp")),
    *((RUSSIAN, encoding) for encoding in ("cp1251", "koi8_r", "cp866")),
    ("El niño pidió más información.\n", "cp1252"),
    ("A configuração não é válida. Veja as instruções.\n", "cp1252"),
]


@pytest.mark.parametrize(("text", "encoding"), LEGACY, ids=[name for _, name in LEGACY])
def test_a_legacy_file_is_read_right_and_its_encoding_is_named(text, encoding):
    with pytest.warns(UnicodeWarning, match=f"a.txt is not Unicode, and was read as {encoding},"):
        assert decode(text.encode(encoding), "a.txt") == text


@pytest.mark.parametrize(
    "text", ["├── a\n└── b\n", "ok ✓", "~{ab~}", "\x1b[1mok\x1b(B\x1b[m\n", "charset=gbk 你好"]
)
def test_utf8_is_never_taken_for_something_else(text):
    assert decode(text.encode()) == text


def test_user_and_model_hear_how_an_input_was_read(world):
    world.write("rules.txt", KOREAN.encode("cp949"))
    with Server([cell("print(context)"), "ok"]) as server:
        ran = world.run(server, "@rules.txt")
    assert ran.outputs == [KOREAN.strip()]
    for told in (ran.err, server.requests[0].text):
        assert "rules.txt is not Unicode, and was read as cp949" in told


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp949"])
def test_a_large_input_is_previewed_in_whole_characters(world, encoding):
    world.write("big.txt", (KOREAN * 60_000 + "마지막 줄\n").encode(encoding))
    with Server(["ok"]) as server:
        world.run(server, "@big.txt")
    told = server.requests[0].last
    assert f"It starts:]\n{KOREAN}" in told and "마지막 줄\n[end of input]" in told
    assert "120,001 lines" in told


def edited(world, cases):
    """Each case is (bytes, the arguments of `edit`). Returns the files and what was told."""
    paths = [world.write(str(number), data) for number, (data, _) in enumerate(cases)]
    told = world.cells(*(f"await edit('{n}', {given})" for n, (_, given) in enumerate(cases)))
    return [path.read_bytes() for path in paths], told


def test_edit_writes_in_the_files_own_encoding(world):
    cases, wanted = [], []
    for text, encoding in LEGACY[:-2]:
        old, new = text[2:4], text[-5:-2]
        cases.append(((text + "x = 1\n").encode(encoding), f"{'# ' + old!r}, {new!r}"))
        cases.append(((text + "x = 1\n").encode(encoding), f"'1', {new!r}"))
        wanted += [(new + text[4:] + "x = 1\n", encoding), (f"{text}x = {new}\n", encoding)]
    files, told = edited(world, cases)
    for file, (text, encoding) in zip(files, wanted, strict=True):
        assert file.decode(encoding) == text
    assert "was read as cp949" in told[0]


def test_edit_keeps_bytes_that_would_not_survive_decoding(world):
    twice_encoded = JAPANESE.encode("cp932") + b"\x87\x90\xfa\x4a\n"  # written back as others
    torn = "é\r\nü\n".encode() + b"\xc3\n\xff\r"
    heads = [twice_encoded, torn, b"\xef\xbb\xbf", b"\x1b$@F|K\\\x1b(B\n"]
    files, _ = edited(world, [(head + b"x = 1\n", "'1', '2'") for head in heads])
    assert files == [head + b"x = 2\n" for head in heads]


def test_edit_finds_the_encoding_from_the_text_that_the_model_read(world):
    short, torn = "// 读取配置文件\n", "é ü\n".encode() + b"\xff"
    assert decode(short.encode("gbk")) != short  # too short to be guessed right
    files, _ = edited(world, [(short.encode("gbk"), "'读取', '写入'"), (torn, "'é', 'ß'")])
    assert files == ["// 写入配置文件\n".encode("gbk"), "ß ü\n".encode() + b"\xff"]


def test_edit_asks_before_a_guess_would_decide_the_bytes(world):
    data = "// 读取配置文件\nint most = 1;\n".encode("gbk")
    files, told = edited(world, [(data, "'1;', '9°'"), (data, "'1;', '9°', encoding='gbk'")])
    assert files == [data, data.replace(b"1;", "9°".encode("gbk"))]
    assert "encoding=" in told[0] and "gb18030: '// 读取配置文件'" in told[0]


def test_edit_refuses_what_the_encoding_cannot_hold(world):
    korean, japanese = KOREAN.encode("cp949"), JAPANESE.encode("cp932")
    # cp932 takes the wave dash without an error, and gives back a tilde.
    files, told = edited(world, [(korean, "'규칙', '규칙 🙂'"), (japanese, "'規則', '規則〜'")])
    assert files == [korean, japanese]
    assert "cannot hold '🙂'" in told[0] and "would not read back" in told[1]


ALPHABETS = {
    **dict.fromkeys(("utf-8", "utf-16-le", "utf-16-be", "utf-32-be", "gb18030"), "é한表🙂\ufeff"),
    **dict.fromkeys(("cp932", "euc_jp", "iso2022_jp"), "表ソあ"),
    "cp949": "한똠",
    "cp1251": "жя",
}


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.sampled_from(sorted(ALPHABETS)), st.integers(0, 2**32))
def test_a_splice_changes_its_match_and_nothing_else(encoding, seed):
    chance = random.Random(seed)
    letters = ALPHABETS[encoding] + "a\\$\r\n" + ("\udcff\udce3" if encoding == "utf-8" else "")
    head, old, tail = ("".join(chance.choices(letters, k=chance.randint(1, 8))) for _ in range(3))
    new = "".join(chance.choices(ALPHABETS[encoding] + "b\n", k=chance.randint(0, 4)))

    def raw(text):
        return text.encode(encoding, "surrogateescape")

    data = raw(head + old + tail)
    result = Source(data, encoding).spliced([(len(head), len(head + old), new)])
    assert result.decode(encoding, "surrogateescape") == head + new + tail
    assert result.startswith(raw(head).removesuffix(b"\x1b(B"))
    assert result.endswith(raw(tail).removeprefix(b"\x1b$B"))
