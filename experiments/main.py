"""Train and score a config: ``python experiments/main.py --config=rdbp``. See ``--help``."""

from rdbp_jax.cli import main

if __name__ == "__main__":
    main()
