"""The notebooks, top to bottom at a reduced size, with every cell run twice."""

import ast
import importlib.metadata
import re
import subprocess
import tempfile

import nbclient
import nbformat
import numpy as np
import pytest
from forms import tfds_folder
from support import ROOT, SMALL, easy_images
from traitlets.config import Config

import rdbp_jax

NOTEBOOKS = {path.stem: nbformat.read(path, 4) for path in sorted(ROOT.glob("colab/*.ipynb"))}


def code_cells(name):
    return [cell for cell in NOTEBOOKS[name].cells if cell.cell_type == "code"]


def execute(name, parameters, folder):
    """The outputs of both passes over each cell, after JAX has started its backend."""
    sources = ["import jax; jax.devices()"]
    for cell in code_cells(name):
        sources += [cell.source] * 2 + [parameters] * (
            "parameters" in cell.metadata.get("tags", ())
        )
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    # The kernel listens on files, and not on the network. Their paths must be short.
    with tempfile.TemporaryDirectory() as sockets:
        local = Config({"KernelManager": {"transport": "ipc", "ip": f"{sockets}/kernel"}})
        nbclient.execute(notebook, cwd=str(folder), config=local, timeout=300)
    return [output for cell in notebook.cells for output in cell.outputs]


def shown(outputs, kind):
    return [output["data"][kind] for output in outputs if kind in output.get("data", {})]


def printed(outputs):
    return "".join(output.get("text", "") for output in outputs)


def test_the_quick_start(tmp_path):
    outputs = execute("quick_start", f"settings = {SMALL}", tmp_path)
    assert len(shown(outputs, "image/png")) == 2 * 5
    assert "100%|" in printed(outputs) and "Every run is finished already" in printed(outputs)


def test_your_own_pipeline(tmp_path):
    settings = SMALL | {"seeds": 1, "diagnostics": False}
    outputs = execute("own_pipeline", f"TASKS, STEPS, settings = 3, 5, {settings}", tmp_path)
    assert len(shown(outputs, "image/png")) == 2 * 2
    first, second = shown(outputs, "text/html")
    assert first == second and "weight_norm" in first


def test_the_papers_notebook_reads_tfds_resumes_and_shows_the_report(tmp_path):
    pixels = np.uint8(255 * (easy_images() + 0.5).clip(0, 1))
    tfds_folder(tmp_path / "runs/tfds", pixels[:, :12], pixels[:, 12:], "array_record")
    overrides, workdir = SMALL | {"diagnostics": False}, tmp_path / "runs/swatches-paper"
    # What an earlier runtime left behind.
    data = tmp_path / "runs/tfds/swatches/1.0.0"
    rdbp_jax.run("rdbp", data=data, workdir=workdir, quiet=True, **overrides | {"tasks": 1})

    parameters = f"DATA, CONFIGS, overrides = 'tfds:swatches', 'rdbp', {overrides}"
    outputs = execute("paper_on_a_gpu", parameters, tmp_path)
    assert "Resuming: 2 of 6 tasks are done" in printed(outputs)
    assert all("Plasticity against stability" in page for page in shown(outputs, "text/html"))
    assert len(shown(outputs, "text/html")) == 2


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_has_no_outputs_and_uses_only_public_names(name):
    assert not any(cell.outputs or cell.execution_count for cell in code_cells(name))
    assert code_cells(name)[0].source == code_cells("quick_start")[0].source
    used = set()
    for node in ast.walk(ast.parse("\n".join(cell.source for cell in code_cells(name)))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("rdbp_jax"):
            used |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "rdbp_jax":
            used.add(f"rdbp_jax.{node.attr}")
    assert used and used <= {f"rdbp_jax.{public}" for public in [*rdbp_jax.__all__, "recipes"]}


def test_the_install_cell_names_the_oldest_jax_that_is_allowed():
    oldest = re.search(r'"jax>=([\d.]+)"', (ROOT / "pyproject.toml").read_text())[1]
    assert f"JAX {oldest} or newer" in code_cells("quick_start")[0].source


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (" /content/rdbp_jax.whl ", "/content/rdbp_jax.whl"),
        ("file:///my/copy", "git+file:///my/copy"),
        ("git+file:///my/copy", "git+file:///my/copy"),
    ],
)
def test_the_install_cell_keeps_the_runtimes_own_jax(source, target, monkeypatch):
    commands = []

    def pip(command, **_):
        commands.append(command)
        return subprocess.CompletedProcess(command, 0)

    monkeypatch.setattr(subprocess, "run", pip)
    exec(code_cells("quick_start")[0].source.replace('SOURCE = ""', f"SOURCE = {source!r}"), {})
    [command] = commands
    pins = command[command.index("--constraint") + 1].read_text().split()
    assert {f"{name}=={importlib.metadata.version(name)}" for name in ("jax", "jaxlib")} < set(pins)
    assert command[-1] == target
