"""Continual ImageNet and its other streams, with the RDBP paper's figures and claims."""
