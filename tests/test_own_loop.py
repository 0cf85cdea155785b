"""The worked examples of unit resets, at a small size."""

import jax
import numpy as np
import ppo_cartpole
import resnet_cbp
import transformer_redo

from rdbp_jax import ResNet


def test_the_resnet_fits_new_labels_while_its_units_are_reset():
    loss, resets = resnet_cbp.main(ResNet(width=0.25, classes=10, blocks=(1,)), tasks=2, steps=60)
    # Of its 16 units, those that are mature accrue a thousandth of a reset each step.
    assert loss < 0.9 * np.log(10) and resets == int(16 * 1e-3 * (120 - 20))


def test_the_transformer_learns_each_task_and_has_dormant_units_reset():
    loss, resets = transformer_redo.main(transformer_redo.Transformer(16, 1), tasks=9)
    assert loss < 0.5 and resets > 0


def test_cartpole_follows_its_equations_of_motion():
    state = np.array([0.1, -0.3, 0.15, 0.8])
    _, speed, angle, spin = state
    # Lagrange's equations for a cart of 1 kg under a pole of 0.1 kg and 1 m, pushed with 10 N.
    masses = [[1.1, 0.05 * np.cos(angle)], [0.05 * np.cos(angle), 0.1 / 3]]
    forces = [10 + 0.05 * spin**2 * np.sin(angle), 0.05 * 9.8 * np.sin(angle)]
    along, around = np.linalg.solve(masses, forces)
    after, lost = ppo_cartpole.cartpole(jax.numpy.asarray(state), 1)
    np.testing.assert_allclose(after, state + 0.02 * np.array([speed, along, spin, around]), 1e-5)
    assert not lost and ppo_cartpole.cartpole(after.at[2].set(0.21), 1)[1]


def test_ppo_with_continual_backprop_learns_to_balance():
    # A random policy keeps the pole up for about 22 steps.
    assert ppo_cartpole.train("cbp", seed=0, tasks=1, iterations=8)[0] > 50
