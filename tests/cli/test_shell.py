"""Command lines mean the same in sh and in cmd.exe."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from rl_runner import UserError
from rl_runner.cli import shell

AWKWARD = [
    "resume=my runs/a",
    r"out=runs\new\a",
    "algo.sizes=[1,2]",
    "a&b|c>d^e",
    'say "no"',
    "it's",
    "%PATH%",
    "$HOME",
    "ends with \\",
]


def test_a_backslash_in_a_path_is_kept():
    words = shell.split(r'out=runs\new\a "init_from=C:\my runs\b" name=\"x\"')
    assert words == [r"out=runs\new\a", r"init_from=C:\my runs\b", 'name="x"']
    with pytest.raises(UserError, match="quote is not closed"):
        shell.split("out='runs")


def test_a_printed_command_can_be_pasted_into_this_systems_shell():
    Path("echo.py").write_text("import json, sys; print(json.dumps(sys.argv[1:]))")
    line = shell.native(shlex.join([sys.executable, "echo.py", *AWKWARD]))
    printed = subprocess.run(line, shell=True, input=b"", capture_output=True, check=True).stdout
    assert json.loads(printed) == AWKWARD


def test_words_are_quoted_for_cmd():
    quoted = list(map(shell.quote_for_cmd, [r"out=runs\a", "a b", "a&b", "%X%", "a b\\"]))
    assert quoted == [r"out=runs\a", '"a b"', '"a&b"', '""%"X"%""', '"a b\\\\"']


def test_wildcards_are_expanded_where_the_shell_has_not(command, drone_run):
    for name in ("runs/[a]", "runs/b"):
        Path(name).mkdir(parents=True)
    found = shell.expand_wildcards(["runs/*", "runs/[a]", "none*"])
    assert list(map(Path, found)) == list(map(Path, ["runs/[a]", "runs/b", "runs/[a]", "none*"]))
    assert command("rl-report", drone_run.parent / "r*").code == 0
