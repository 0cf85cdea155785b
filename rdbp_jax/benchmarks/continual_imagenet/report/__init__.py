"""The RDBP paper's figures and claims, which the general report adds for this benchmark."""
