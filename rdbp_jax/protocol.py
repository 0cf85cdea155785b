"""The sizes of an experiment, and the three named sets of them."""

import dataclasses
import math
import numbers
from collections.abc import Mapping
from typing import Any

from rdbp_jax.errors import require_positive, unknown_name
from rdbp_jax.streams import Stream, stream_kind


@dataclasses.dataclass(frozen=True)
class Protocol:
    """``width`` and ``speed`` go to every recipe that has a parameter of that name."""

    name: str
    tasks: int
    train_per_class: int
    test_per_class: int
    epochs: int
    batch_size: int
    width: float
    speed: float
    validation_per_class: int = 0  # The last of the training images, which then do not train.
    stream: str = "task_incremental"
    classes_per_task: int = 2
    diagnostics: bool = True

    @property
    def trained_per_class(self) -> int:
        return self.train_per_class - self.validation_per_class

    def stream_on(self, classes: int, image_shape: tuple[int, ...]) -> Stream:
        if self.classes_per_task > classes:
            raise ValueError(
                f"a task needs {self.classes_per_task} classes, but the data has {classes}: "
                "lower --classes_per_task"
            )
        return stream_kind(self.stream).on_data(self.classes_per_task, classes, image_shape)

    @property
    def identity(self) -> dict[str, Any]:
        """What a workdir is bound to. More tasks only extend it."""
        # Leaving out the defaults keeps a workdir's identity when a field is added here.
        defaults = {field.name: field.default for field in dataclasses.fields(self)}
        given = {k: v for k, v in dataclasses.asdict(self).items() if v != defaults[k]}
        return {k: v for k, v in given.items() if k not in ("name", "tasks")}

    @property
    def label(self) -> str:
        """The name with its overrides, so that a changed protocol never passes for the real one."""
        named = PROTOCOLS[self.name].identity | {"diagnostics": self.diagnostics}
        changed = {k: v for k, v in self.identity.items() if v != named.get(k)}
        changes = [f"{k}={v}" if isinstance(v, str) else f"{k}={v:g}" for k, v in changed.items()]
        return f"{self.name} with {', '.join(changes)}" if changes else self.name

    @property
    def rows_per_task(self) -> int:
        return self.classes_per_task * self.trained_per_class

    @property
    def steps_per_task(self) -> int:
        return self.epochs * math.ceil(self.rows_per_task / self.batch_size)


PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        Protocol("demo", 40, 100, 50, epochs=20, batch_size=10, width=0.25, speed=1.1),
        Protocol("short", 200, 100, 50, epochs=40, batch_size=25, width=0.25, speed=1.05),
        Protocol("paper", 5000, 600, 100, epochs=250, batch_size=100, width=1.0, speed=1.005),
    )
}
_LEAST = {"validation_per_class": 0, "classes_per_task": 2}


def choose_protocol(
    name: str,
    width: float | None = None,
    stream: str | None = None,
    diagnostics: bool = True,
    **counts: Any,
) -> Protocol:
    """A named protocol with overrides. ``None`` keeps the protocol's own value."""
    if name not in PROTOCOLS:
        raise unknown_name("protocol", name, PROTOCOLS)
    changes: dict[str, Any] = {
        field: whole_number(field, value, least=_LEAST.get(field, 1))
        for field, value in counts.items()
        if value is not None
    }
    if width is not None:
        require_positive(width=width)
        changes["width"] = float(width)
    if stream is not None:
        stream_kind(stream)
        changes["stream"] = stream
    return dataclasses.replace(PROTOCOLS[name], diagnostics=bool(diagnostics), **changes)


def saved_protocol(manifest: Mapping[str, Any]) -> tuple[Protocol, Stream]:
    """Those of a workdir. It is bound to no count of tasks, so the protocol has one."""
    data, saved = manifest["data"], manifest["protocol"]
    protocol = Protocol(saved["name"], 1, **saved["sizes"])
    return protocol, protocol.stream_on(data["classes"], tuple(data["image_shape"]))


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, numbers.Integral) or not least <= int(value) < 2**31:
        raise ValueError(f"{name} must be a whole number from {least} up, but is {value!r}")
    return int(value)
