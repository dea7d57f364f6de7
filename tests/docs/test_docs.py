"""Runs the code blocks of README.md and of each page under docs/ in order, and checks the pages' links.

Each page runs in a temporary directory, with a copy of `specs/` and of the sample inputs in `files/`.
The info string of a fenced block determines how the block is tested:

    sh              Runs in the page's shell. A lone `weir serve` keeps running in the background.
    console         The same, where lines that start with `$ ` are commands and the others are the expected output.
    toml            Must pass `weir check`, or is run with `weir run` if an expected output follows.
    (empty)         Directly after `sh` or `toml`, the expected standard output. A line `...` matches any lines.
    LANGUAGE FILE   Is first saved as FILE.
    sh skip         Needs root, a service or a build, so only its syntax is checked.
    toml fragment   Is not a complete spec, so only its syntax is checked.

A block inside an HTML comment performs a step that the page describes in prose.
"""

import os
import re
import shutil
import socket
import subprocess
import tempfile
import textwrap
import tomllib
import unittest
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
INDEX_PAGE = ROOT / "docs/README.md"
MANUAL_PAGES = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [ROOT / "README.md", *MANUAL_PAGES]
LINK_ONLY_PAGES = [
    ROOT / name
    for name in ("CHANGELOG.md", "CONTRIBUTING.md", "benches/README.md", "benches/cases.md", "fuzz/README.md")
]
FENCE = re.compile(r"^ *```(.*)\n((?s:.*?))^ *```$", re.MULTILINE)
UNCHECKED_LANGUAGES = {"", "csv", "json", "lua", "mermaid", "python", "rust", "sql", "text", "turtle"}
BLOCK_SEPARATOR = "-- end of a block --"

# The EXIT trap stops the background daemons. If `timeout` kills the shell, it also signals the daemons.
SHELL_PRELUDE = """
set -eo pipefail
trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT
start_daemon() {
    rm -f .ready && mkfifo .ready
    "$@" >.ready &
    grep -m 1 'listening on' .ready
}
"""


@dataclass
class CodeBlock:
    line_number: int
    language: str
    attribute: str
    """The rest of the info string: `skip`, `fragment`, a file name, or empty."""
    text: str
    expected_output: str | None = None


def parse_blocks(page: Path) -> list[CodeBlock]:
    source = page.read_text()
    blocks: list[CodeBlock] = []
    previous_end = 0
    for fence in FENCE.finditer(source):
        language, _, attribute = fence[1].partition(" ")
        line_number = source.count("\n", 0, fence.start()) + 1
        block = CodeBlock(line_number, language, attribute, textwrap.dedent(fence[2]))
        if language == "console":
            lines = block.text.splitlines(keepends=True)
            block.language = "sh"
            block.text = "".join(line[2:] for line in lines if line.startswith("$ "))
            block.expected_output = "".join(line for line in lines if not line.startswith("$ "))
        if not language and blocks and not source[previous_end : fence.start()].strip():
            blocks[-1].expected_output = block.text
        else:
            blocks.append(block)
        previous_end = fence.end()
    return blocks


def generate_commands(block: CodeBlock) -> Iterator[str]:
    """Yields the shell commands that test `block`. A block that needs only a syntax check is checked here."""
    match block.language, block.attribute:
        case "sh", "skip":
            subprocess.run(["sh", "-n"], input=block.text, text=True, check=True)
        case "toml", "fragment":
            tomllib.loads(block.text)
        case "sh", "":
            is_daemon = re.fullmatch(r"weir serve (.*\\\n)*.*\n", block.text)
            yield f"start_daemon {block.text}" if is_daemon else block.text
        case language, file_name:
            location = f"line {block.line_number}"
            assert language in {"toml", *UNCHECKED_LANGUAGES}, f"{location}: unknown language `{language}`"
            assert not file_name or "." in file_name, f"{location}: unknown attribute `{file_name}`"
            assert not block.text.startswith("$ "), f"{location}: commands belong in a `console` block"
            if file_name or language == "toml":
                file_name = file_name or "spec.toml"
                yield f"cat >{file_name} <<'END_OF_FILE'\n{block.text}END_OF_FILE"
            if language == "toml":
                yield f"weir {'check' if block.expected_output is None else 'run'} {file_name}"


def run_script(script: str) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as directory_name, socket.socket() as closed_socket:
        directory = Path(directory_name)
        shutil.copytree(ROOT / "specs", directory / "specs", ignore=shutil.ignore_patterns("out"))
        shutil.copytree(Path(__file__).with_name("files"), directory, dirs_exist_ok=True)
        (directory / "bin").mkdir()
        (directory / "bin/weir").symlink_to(os.path.abspath(os.environ["WEIR"]))
        # Webhooks must not leave the machine, so they are redirected to a bound port that does not listen.
        closed_socket.bind(("127.0.0.1", 0))
        script = script.replace("https://example.com", f"http://127.0.0.1:{closed_socket.getsockname()[1]}")
        environment = {
            "PATH": f"{directory}/bin:{os.environ['PATH']}",
            "HOME": directory_name,
            "WEIR_LISTEN": "127.0.0.1:0",
        }
        return subprocess.run(
            ["timeout", "--kill-after=10", "60", "bash", "-c", SHELL_PRELUDE + script],
            cwd=directory,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )


def matches_output(expected: str, actual: str) -> bool:
    pattern = "".join(r"(.*\n)*" if line == "..." else re.escape(line) + "\n" for line in expected.splitlines())
    return re.fullmatch(pattern, actual.removesuffix("\n") + "\n" if actual else "") is not None


def read_prose(page: Path) -> str:
    return FENCE.sub("", page.read_text())


def find_relative_links(page: Path) -> list[str]:
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", read_prose(page)))
    return [target for target in targets if "://" not in target]


def find_anchors(page: Path) -> list[str]:
    """Returns the anchors that GitHub generates from the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


class DocsTest(unittest.TestCase):
    def check_blocks(self, page: Path) -> None:
        steps = [(block, script) for block in parse_blocks(page) if (script := "\n".join(generate_commands(block)))]
        if not steps:
            return
        if not shutil.which("sqlite3") and any(script.startswith("sqlite3") for _, script in steps):
            self.skipTest("install sqlite3")
        process = run_script("".join(f"{script}\necho '{BLOCK_SEPARATOR}'\n" for _, script in steps))
        *outputs, _ = process.stdout.split(BLOCK_SEPARATOR + "\n")
        for (block, _), output in zip(steps, outputs, strict=False):
            if block.expected_output is not None and not matches_output(block.expected_output, output):
                self.assertEqual(block.expected_output, output, f"unexpected output at line {block.line_number}")
        if len(outputs) < len(steps):
            failed_block, _ = steps[len(outputs)]
            self.fail(f"block at line {failed_block.line_number} exited with {process.returncode}:\n{process.stderr}")

    def test_blocks_produce_the_documented_output(self) -> None:
        for page in PAGES:
            with self.subTest(str(page.relative_to(ROOT))):
                self.check_blocks(page)

    def test_link_targets_exist(self) -> None:
        for page in [*PAGES, *LINK_ONLY_PAGES]:
            for link in find_relative_links(page):
                with self.subTest(str(page.relative_to(ROOT)), link=link):
                    path, _, anchor = link.partition("#")
                    target = page.parent / path if path else page
                    self.assertTrue(target.exists())
                    if anchor:
                        self.assertIn(anchor, find_anchors(target))

    def test_readme_and_index_link_to_every_page(self) -> None:
        for page in [ROOT / "README.md", INDEX_PAGE]:
            with self.subTest(str(page.relative_to(ROOT))):
                linked_pages = {page.parent / link.partition("#")[0] for link in find_relative_links(page)}
                self.assertEqual(set(MANUAL_PAGES) - linked_pages - {page}, set())
