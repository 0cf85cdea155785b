"""What a user is told about a method that breaks the contract, or a recipe's file that fails."""

import sys

import jax.numpy as jnp
import pytest
from support import FLAGS, tiny

from rdbp_jax import Method, cli


@pytest.mark.parametrize(
    ("hook", "body", "message"),
    [
        ("start_task", lambda _, state, net, *rest: net, "return state, net, data"),
        ("extra_loss", lambda _, state, net, step, ctx: step.logits, "one number"),
        ("extra_loss", lambda *_: None, "one number"),
        ("after_step", lambda *_: None, "return state, net(?!,)"),
        ("after_step", lambda _, state, net, *rest: (jnp.zeros(2), net), "changes its shape"),
        ("end_task", lambda *_: {"a": 1, "b": 2}, "return state, metrics"),
        ("end_task", lambda _, state, net, *rest: (net.params, {}), "changes its shape"),
    ],
)
def test_a_faulty_hook_is_named_with_its_remedy(hook, body, message, small_run):
    def faulty():
        return tiny().add(sound=Method(), mine=type("Faulty", (Method,), {hook: body})())

    with pytest.raises(ValueError, match=f"method 'mine'.*{message}"):
        small_run(faulty, seeds=1)


def test_a_class_in_place_of_a_method_is_named(small_run):
    def uncalled():
        return tiny().add(mine=Method)

    with pytest.raises(ValueError, match=r"'mine' is a class: call it, as in Method\(\)"):
        small_run(uncalled)


def test_a_recipes_file_imports_its_neighbours_and_an_error_names_its_line(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "my_neighbour.py").write_text("WORD = 'seven'")
    (tmp_path / "mine.py").write_text("from my_neighbour import WORD\ndef mine():\n    int(WORD)")
    with pytest.raises(SystemExit, match=r"'seven' \(.*mine.py, line 3\)$"):
        cli.main([*FLAGS, f"--config={tmp_path}/mine.py:mine", f"--workdir={tmp_path}/work"])
