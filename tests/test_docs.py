import re
import runpy

import pytest
from support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page", ["README.md", "docs/api.md", "docs/extending.md", "docs/sweeps.md"]
)
def test_the_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert examples
    for example in examples:
        (tmp_path / "example.py").write_text(example)
        runpy.run_path("example.py", run_name="__main__")


def test_links_lead_somewhere():
    links = [(p, link) for p in PAGES for link in re.findall(r"\]\(([^)#]+)", p.read_text())]
    broken = [link for p, link in links if "://" not in link and not (p.parent / link).exists()]
    assert links and not broken
