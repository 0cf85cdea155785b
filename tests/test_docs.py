"""The manual's examples. Its commands run at a reduced size."""

import os
import re
import runpy
import shlex
import sys
from unittest import mock

import pytest
from support import FLAGS, ROOT

from rdbp_jax import cli

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
INSTALLED = {"rdbp": "experiments/main.py", "rdbp-report": "experiments/report.py"}
# These need a download, a cluster, PyTorch or hours, so only their flags are checked here.
NOT_RUN = re.compile(r"tfds:|~/|--slurm|/(benchmark|reproduce|study)\.py")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    """Each of our own, as a script and its arguments."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").replace("&&", "\n").splitlines()
    for program, *rest in (shlex.split(line, comments=True) for line in lines):
        if program in INSTALLED:
            yield [INSTALLED[program], *rest]
        elif program == "python" and rest[0].startswith("experiments/"):
            yield rest


def pages(having):
    return pytest.mark.parametrize("page", list(filter(having, PAGES)), ids=lambda page: page.name)


@pages(lambda page: blocks(page, "python"))
def test_the_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for example in blocks(page, "python"):
        (tmp_path / "example.py").write_text(example)
        runpy.run_path("example.py", run_name="__main__")


@pages(lambda page: list(commands(page)))
def test_the_commands_run(page, easy_data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "experiments").symlink_to(ROOT / "experiments")
    workdir = None
    for script, *arguments in commands(page):
        if NOT_RUN.search(" ".join([script, *arguments])):
            assert_flags_are_known(script, arguments, capsys)
        elif script.endswith("report.py"):
            cli.report([workdir if word == "WORKDIR" else word for word in arguments])
            assert "report.html" in capsys.readouterr().out
        else:
            held_out = ["--validation_per_class=2"] * ("--validation" in " ".join(arguments))
            small = [*FLAGS, "--seeds=1", "--tasks=2", "--nodiagnostics", f"--data={easy_data}"]
            if "--benchmark" in " ".join(arguments):
                ours = ["--size=examples=64"] * (".py:" not in " ".join(arguments))
                small = ["--seeds=1", "--tasks=2", "--nodiagnostics", *ours]
                arguments = [
                    word for word in arguments if not word.startswith(("--data", "--size"))
                ]
            cli.main([*arguments, *small, *held_out])
            workdir = os.path.split(re.search("Plot: (.*)", capsys.readouterr().out)[1])[0]


def assert_flags_are_known(script, arguments, capsys):
    with mock.patch.object(sys, "argv", [script, "--help"]), pytest.raises(SystemExit):
        runpy.run_path(script, run_name="__main__")
    known = set(re.findall(r"^  (--\w+)", capsys.readouterr().out, re.MULTILINE))
    assert {argument.partition("=")[0] for argument in arguments} <= known


def test_links_lead_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    links = [(p, link) for p in PAGES for link in re.findall(r"\]\(([^):]+)\)", p.read_text())]
    assert links
    for page, link in links:
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, link)
