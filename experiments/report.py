"""Report on saved results: ``python experiments/report.py WORKDIR...``. See ``--help``."""

from rdbp_jax.cli import report

if __name__ == "__main__":
    report()
