"""One run as pure functions, and the contracts that benchmarks and recipes fulfil."""
