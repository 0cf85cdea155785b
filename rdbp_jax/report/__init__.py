"""From saved results to tables and figures. Nothing here imports the training code."""
