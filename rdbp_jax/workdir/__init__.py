"""What a workdir holds: the manifest, and each run's tables and checkpoints."""
