"""Reads ``run.json`` as earlier releases wrote it. Their other files are read as they stand.

Up to 0.2.0 there was one benchmark, so the file did not describe it. What follows is therefore
fixed for ever, and must not follow later changes to that benchmark.
"""

from typing import Any

FIRST_BENCHMARK = "continual_imagenet"
# Those releases left these out of the list of built-in configs, since no user could take them.
UNLISTED = {"relu", "reludown", "dbp", "rdbp", "rdbp_mirrored", "tanh", "pau", "reset", "cbp"}
UNLISTED |= {"cbp_tuned", "generative_replay"}


def upgraded(manifest: dict[str, Any]) -> dict[str, Any]:
    if "benchmark" in manifest:
        return manifest
    data, sizes, configs = manifest["data"], manifest["protocol"]["sizes"], manifest["configs"]
    adds_classes = sizes.get("stream") == "class_incremental"
    titles = {
        "plasticity": "the task just trained",
        "stability": "all earlier classes" if adds_classes else "the ten tasks before it",
    }
    benchmark = {
        "name": FIRST_BENCHMARK,
        "data": f"{data['classes']} classes of {data['label']}",
        "conditions": {"class_order": data["class_order"]} if data.get("class_order") else {},
        "scores": [
            {"name": name, "quantity": "Test accuracy", "title": f"{name.capitalize()}: {title}"}
            for name, title in titles.items()
        ],
        "validates": "validation_per_class" in sizes,
        "baseline": "relu",
        "from_data": {name: data[name] for name in ("classes", "image_shape")},
    }
    # A command that did not record these may have named any config, and was in float32.
    unrecorded = {"configs": list(configs), "precision": "float32", "deterministic": False}
    return manifest | {
        "benchmark": benchmark,
        "built_in": sorted({*manifest.get("built_in", ()), *UNLISTED.intersection(configs)}),
        "commands": [unrecorded | command for command in manifest["commands"]],
    }
