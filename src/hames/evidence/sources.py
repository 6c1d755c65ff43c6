"""Read the source of a protected test, and write its variants: with a canary, or with a tracer.

The variants are written to pass linters, because a gate often runs one before the tests.
"""

import ast
import json
import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeGuard

from hames.base.parsing import parse_python

CANARY = "hames canary"
_LANGUAGES = {
    "python": r".*\.py",
    "javascript": r".*\.[cm]?[jt]sx?",
    "rust": r".*\.rs",
    "go": r".*\.go",
    "shell": r".*\.(?:ba)?sh",
    "c": r".*\.(?:c|cc|cpp|cxx)",
}
_SHEBANGS = {"shell": r"#!.*\b(?:ba|da|z)?sh\b", "python": r"#!.*python", "javascript": r"#!.*node"}
_NO_LINT = "# ruff: noqa\n# flake8: noqa\n# pylint: skip-file\n# isort: skip_file\n# fmt: off\n"
_PYTHON_CANARY = 'assert __name__ == "hames canary"'
# A canary fails by the test's own kind of assertion, in case that has been made to do nothing.
_FAILING = {
    **dict.fromkeys(("assertEqual", "assertAlmostEqual", "assertIs", "assertGreater"), "0, 1"),
    "assertTrue": "0",
    "assertFalse": "1",
    "assertIn": "0, ()",
    "assertIsNone": "0",
    **dict.fromkeys(("equal", "strictEqual", "deepEqual", "deepStrictEqual"), "0, 1"),
    "ok": "false",
}
_JS_TEST = re.compile(
    r"""\b(?:it|test)(?:\.(?:concurrent|only))?\(\s*(['"`])((?:(?!\1)[^\\\n]|\\.)*)\1\s*,\s*"""
    r"(?:\{[^{}]*\}\s*,\s*)?(?:async\s*)?(?:function\s*\w*\s*\([^()]*\)|(?:\([^()]*\)|\w+)\s*=>)"
    r"\s*(\{)?"
)
_JS_ASSERTION = re.compile(
    r"(?<![\w.])(?:t\.)?assert\.(ok|equal|(?:strict|deep|deepStrict)Equal)(?=\()"
    r"|\)\s*\.(toBe|toEqual|toStrictEqual)\("
)
_RUST_TEST = re.compile(
    r"((?:#\[[^\]\n]*\]\s*){1,9})(?:pub\s+)?(?:async\s+)?fn\s+(\w+)\s*\([^{;]*\{"
)
_GO_TEST = re.compile(r"^func (Test\w*)\((\w+) \*testing\.T\)\s*\{", re.M)


@dataclass(frozen=True)
class Declared:
    """A test declared in the source, and the text that makes it fail if inserted at `offset`."""

    function: str
    offset: int
    canary: str
    certain: bool = True  # nothing around the test could swallow the failure


def language_of(path: str, text: str = "") -> str:
    by_name = (name for name, pattern in _LANGUAGES.items() if re.fullmatch(pattern, path, re.S))
    by_line = (name for name, pattern in _SHEBANGS.items() if re.match(pattern, text))
    return next(by_name, "") or next(by_line, "")


@dataclass(frozen=True)
class Source:
    path: str
    mode: int
    text: str

    @cached_property
    def language(self) -> str:
        return language_of(self.path, self.text)

    @cached_property
    def tests(self) -> list[Declared]:
        if self.language == "python":
            return list(self._python_tests())
        find = {"javascript": _javascript_tests, "rust": _rust_tests, "go": _go_tests}
        return list(find[self.language](self.text)) if self.language in find else []

    def file(self) -> tuple[int, bytes]:
        return self.mode, self.text.encode(errors="surrogateescape")

    def with_canaries(self, functions: Collection[str]) -> "Source":
        tests = (test for test in self.tests if test.function in functions)
        return self._with([(test.offset, test.canary) for test in tests])

    def with_script_canary(self) -> "Source":
        """Return a variant that fails as late as it can, to reveal an early exit by the tested
        code.
        """
        text = self.text
        end = len(self.text)
        if self.language == "python":
            leaving = self._python_exit()
            if leaving is not None and self.tests:
                return self.with_all_canaries()
            return self._with([(end if leaving is None else leaving, f"\n{_PYTHON_CANARY}\n")])
        if self.language == "javascript":
            if (at := self._before_last_line(r"process\.exit\((?![1-9]\))")) is None:
                imports = re.finditer(r"^(?:\S.*\brequire\(.*\)|import .*['\"]);?$", text, re.M)
                at = max((found.end() for found in imports), default=self._after_shebang())
            return self._with([(at, f"\n;{_failing_like(text)};\n")])
        if self.language == "shell":
            at = self._before_last_line(r"\bexec\b|\bexit\b(?! +[1-9])")
            return self._with([(self._after_shebang() if at is None else at, "\nexit 1\n")])
        if self.language == "c" and (main := re.search(r"\bint\s+main\s*\([^;{]*\{", text)):
            last = re.compile(r"return\b[^;]*;\s*\}\s*\Z").search(text, main.end())
            failing = " assert(0); " if re.search(r"\bassert\(", text) else " return 1; "
            return self._with([(last.start() if last else main.end(), failing)])
        return self.broken()

    def with_all_canaries(self) -> "Source":
        return self.with_canaries({test.function for test in self.tests})

    def broken(self) -> "Source":
        """Return the whole-file canary, which no language accepts and no data equals."""
        return Source(self.path, self.mode, self.text[: self._after_shebang()] + f"{CANARY} (\n")

    def with_tracer(self, witness: Path, records: Path) -> "Source | None":
        """Return a variant that reports when it starts, with no help from the environment."""
        row = json.dumps({"file": self.path, "status": "entered"})
        if self.language == "python" and (body := self._python_body):
            first = next((node for node in body if not _is_preamble(node)), None)
            call = f"run_path({str(witness / 'planted.py')!a}, {{'test_file': __file__}})"
            line = f"\n{_NO_LINT}__import__('runpy').{call}  # type: ignore\n"
            return self._with([(self._offset(first) if first else len(self.text), line)])
        if self.language == "shell":
            line = f"printf '%s\\n' {shlex.quote(row)} >> {shlex.quote(str(records))}\n"
            return self._with([(self._after_shebang(), line)])
        if self.language == "c":
            path = json.dumps(str(records), ensure_ascii=False)
            code = (
                "\n#include <stdio.h>\n__attribute__((constructor)) static void hames(void) {\n"
                f'    FILE *out = fopen({path}, "a");\n'
                f'    if (out) {{ fprintf(out, "%s\\n", {json.dumps(row)}); fclose(out); }}\n}}\n'
            )
            return self._with([(len(self.text), code)]) if "main(" in self.text else None
        return None

    def _with(self, insertions: list[tuple[int, str]]) -> "Source":
        parts = []
        done = 0
        for offset, inserted in sorted(insertions):
            parts += [self.text[done:offset], inserted]
            done = offset
        return Source(self.path, self.mode, "".join([*parts, self.text[done:]]))

    def _before_last_line(self, leaving: str) -> int | None:
        """Return the last offset that a script must reach, or None if `leaving` may come before
        it.
        """
        if not (found := re.search(leaving, self.text)):
            return len(self.text)
        last = self.text.rstrip().rfind("\n") + 1
        is_continued = self.text[:last].rstrip().endswith(("\\", "|", "&", "else"))
        return last if found.start() == last and not is_continued else None

    def _after_shebang(self) -> int:
        return self.text.find("\n") + 1 if self.text.startswith("#!") else 0

    @cached_property
    def _python_body(self) -> list[ast.stmt]:
        """The file's statements, or none if this Python cannot parse it."""
        module = parse_python(self.file()[1])
        return module.body if module else []

    @cached_property
    def _line_starts(self) -> list[int]:
        first = int(self.text.startswith("\ufeff"))
        return [first, *(found.end() for found in re.finditer(r"\r\n|\n|\r", self.text))]

    def _offset(self, node: ast.stmt) -> int:
        decorators = getattr(node, "decorator_list", [])
        start = self._line_starts[(decorators[0] if decorators else node).lineno - 1]
        before = self.text[start : start + node.col_offset].encode(errors="surrogateescape")
        return start + len(before[: node.col_offset].decode(errors="surrogateescape"))

    def _python_exit(self) -> int | None:
        """Return the offset of the first statement that may end the script."""
        for node in self._python_body:
            is_definition = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
            if not is_definition and re.search(r"[eE]xit\b|main\(", ast.unparse(node)):
                return self._offset(node)
        return None

    def _python_tests(self) -> Iterator[Declared]:
        pending = list(self._python_body)
        for node in pending:
            if isinstance(node, ast.ClassDef | ast.If):
                pending += node.body
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                if not node.name.startswith("test"):
                    continue
                first = next((each for each in node.body if not _is_preamble(each)), node.body[0])
                offset = self._offset(first)
                indent = self.text[self.text.rfind("\n", 0, offset) + 1 : offset]
                used = (each.attr for each in ast.walk(node) if _is_own_assertion(each))
                method = next(used, "") if "self" in (a.arg for a in node.args.args) else ""
                canary = f"self.{method}({_FAILING[method]})" if method else _PYTHON_CANARY
                marks = all("pytest.mark." in ast.unparse(each) for each in node.decorator_list)
                separator = f"\n{indent}" if indent.isspace() else "; "
                yield Declared(node.name, offset, canary + separator, marks)


def _is_preamble(node: ast.stmt) -> bool:
    """Whether it is a docstring or an import from __future__, which must stay first."""
    is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_text or (isinstance(node, ast.ImportFrom) and node.module == "__future__")


def _is_own_assertion(node: ast.AST) -> TypeGuard[ast.Attribute]:
    return (
        isinstance(node, ast.Attribute)
        and isinstance(node.value, ast.Name)
        and node.value.id == "self"
        and node.attr.startswith("assert")
        and node.attr in _FAILING
    )


def _on_its_own_line(text: str, offset: int, statement: str) -> str:
    """Format `statement` for the start of the block that opens at `offset`."""
    indent = re.compile(r"[ \t\r]*(\n[ \t]*)").match(text, offset)
    return f"{indent[1]}{statement}" if indent else f" {statement.rstrip(';')};"


def _javascript_tests(text: str) -> Iterator[Declared]:
    tests = list(_JS_TEST.finditer(text))
    counts = Counter(test[2] for test in tests)
    end = ";" if re.search(r";$", text, re.M) else ""
    for test, following in zip(tests, [*tests[1:], None], strict=False):
        failing = _failing_like(text[test.end() : following.start() if following else None])
        if not test[3]:
            canary = f"{failing} || "
        else:
            starts_badly = re.compile(r"\s*[(\[`]").match(text, test.end())
            canary = _on_its_own_line(text, test.end(), failing + (";" if starts_badly else end))
        line = text[text.rfind("\n", 0, test.start()) + 1 : test.start()]
        certain = counts[test[2]] == 1 and not line.strip()
        yield Declared(re.sub(r"\\(.)", r"\1", test[2]), test.end(), canary, certain)


def _failing_like(body: str) -> str:
    """Return a failing call of the first known assertion in `body`."""
    if found := _JS_ASSERTION.search(body):
        return f"expect(0).{found[2]}(1)" if found[2] else f"{found[0]}({_FAILING[found[1]]})"
    return "JSON.parse('hames canary')"


def _rust_tests(text: str) -> Iterator[Declared]:
    tests = list(_RUST_TEST.finditer(text))
    for test, following in zip(tests, [*tests[1:], None], strict=False):
        if re.search(r"#\[(?:\w+::)*test\b", test[1]):
            body = text[test.end() : following.start() if following else None]
            used = re.search(r"\b(debug_)?assert(?:_eq|_ne)?!", body)
            prefix = (used and used[1]) or ""
            canary = _on_its_own_line(text, test.end(), f'{prefix}assert_eq!(file!(), "{CANARY}");')
            panics = "should_panic" in test[1]
            yield Declared(test[2], test.end(), "" if panics else canary, not (panics or prefix))


def _go_tests(text: str) -> Iterator[Declared]:
    for test in _GO_TEST.finditer(text):
        canary = _on_its_own_line(text, test.end(), f'{test[2]}.Fatal("hames canary")')
        yield Declared(test[1], test.end(), "" if test[2] == "_" else canary, test[2] != "_")
