"""From a command's settings to saved results. It knows no benchmark and no method by name."""
