"""The sizes of an experiment, and the three named sets of them."""

import dataclasses
import math
import numbers
from typing import Any

from rdbp_jax.errors import unknown_name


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

    @property
    def trained_per_class(self) -> int:
        return self.train_per_class - self.validation_per_class

    @property
    def identity(self) -> dict[str, Any]:
        """What a workdir is bound to. More tasks only extend it."""
        sizes = dataclasses.asdict(self)
        return {k: v for k, v in sizes.items() if v and k not in ("name", "tasks")}

    @property
    def label(self) -> str:
        """The name with its overrides, so that a changed protocol never passes for the real one."""
        named = PROTOCOLS[self.name].identity
        changes = [f"{k}={v:g}" for k, v in self.identity.items() if v != named.get(k)]
        return f"{self.name} with {', '.join(changes)}" if changes else self.name

    @property
    def steps_per_task(self) -> int:
        return self.epochs * math.ceil(2 * self.trained_per_class / self.batch_size)


PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        Protocol("demo", 40, 100, 50, epochs=20, batch_size=10, width=0.25, speed=1.1),
        Protocol("short", 200, 100, 50, epochs=40, batch_size=25, width=0.25, speed=1.05),
        Protocol("paper", 5000, 600, 100, epochs=250, batch_size=100, width=1.0, speed=1.005),
    )
}


def choose_protocol(name: str, width: float | None = None, **counts: int | None) -> Protocol:
    """A named protocol with overrides. ``None`` keeps the protocol's own value."""
    if name not in PROTOCOLS:
        raise unknown_name("protocol", name, PROTOCOLS)
    changes: dict[str, Any] = {
        field: whole_number(field, value, least=0 if field == "validation_per_class" else 1)
        for field, value in counts.items()
        if value is not None
    }
    if width is not None:
        if not 0 < width < math.inf:
            raise ValueError(f"width must be positive, but is {width}")
        changes["width"] = float(width)
    return dataclasses.replace(PROTOCOLS[name], **changes)


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, numbers.Integral) or not least <= int(value) < 2**31:
        raise ValueError(f"{name} must be a whole number from {least} up, but is {value!r}")
    return int(value)
