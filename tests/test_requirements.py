"""The declared minimum versions, against versions that are known to work or to fail."""

import tomllib

import pytest
from packaging.requirements import Requirement
from support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
DECLARED = [*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["slurm"]]
ALLOWED = {r.name: r.specifier for r in map(Requirement, DECLARED)}
# On Colab's GPU runtimes in August 2026, from googlecolab/backend-info.
COLAB = {
    "absl-py": "1.4.0",
    "filelock": "3.32.3",
    "flax": "0.11.2",
    "jax": "0.7.2",
    "jinja2": "3.1.6",
    "matplotlib": "3.10.0",
    "numpy": "2.1.3",
    "optax": "0.2.8",
    "orbax-checkpoint": "0.12.4",
    "pandas": "2.2.3",
    "pillow": "11.3.0",
    "psutil": "5.9.5",
    "pyarrow": "18.1.0",
    "scipy": "1.16.3",
    "tensorflow-datasets": "4.9.10",
    "tqdm": "4.67.3",
}


def test_installing_on_colab_keeps_the_packages_that_it_may_have_loaded():
    assert [name for name, version in COLAB.items() if version not in ALLOWED[name]] == []


@pytest.mark.parametrize(
    ("name", "version"),
    [
        ("filelock", "3.13.4"),  # Its locks take no `blocking`.
        ("jinja2", "3.1.0"),  # pandas writes no LaTeX table with it.
        ("optax", "0.2.6"),  # Its schedules of weight decay never advance.
        ("submitit", "1.5.0"),  # It needs pkg_resources, which setuptools has dropped.
        ("tensorflow-metadata", "1.21.0"),  # It does not import beside Colab's protobuf 5.
    ],
)
def test_versions_that_are_known_to_fail_are_ruled_out(name, version):
    assert version not in ALLOWED.get(name, [version])
