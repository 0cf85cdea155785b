"""What a config computed, as ``run.json`` records it, and whether two records agree."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple


class Variant(NamedTuple):
    """The cells of a config that share one traced program."""

    swept: dict[str, str]  # The swept values that are part of the program, as text.
    traced: list[str]  # The swept floats that are its inputs.
    trace: str  # A digest of the program.
    weights: int  # How many parameters the network has.

    def covers(self, cell: Mapping[str, Any]) -> bool:
        named = cell.keys() == {*self.swept, *self.traced}
        return named and all(str(cell[name]) == text for name, text in self.swept.items())

    def overlaps(self, other: "Variant") -> bool:
        """Whether some cell could belong to both."""
        return self.covers({name: self.swept.get(name) for name in other.traced} | other.swept)


@dataclasses.dataclass(frozen=True)
class Computation:
    """A workdir of release 0.2.0 or earlier has only the ``parameters``.

    Attributes:
      parameters: the recipe's, before any sweep.
      tracer: the versions of all that a trace depends on besides the computation.
      user_source: a digest of the user's code that the recipe reaches.
      our_source: the same for this package's code.
      corrections: those of `rdbp_jax.runner.revisions` that it has.
      assumed: its first results were saved without a record of their code.
      redone: it began with ``--redo``.
    """

    parameters: dict[str, Any]
    variants: list[Variant] = dataclasses.field(default_factory=list)
    tracer: dict[str, Any] = dataclasses.field(default_factory=dict)
    user_source: str | None = None
    our_source: str | None = None
    corrections: list[str] = dataclasses.field(default_factory=list)
    built_in: bool = False
    assumed: bool = False
    redone: bool = False

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Computation":
        return cls(**{**saved, "variants": [Variant(**v) for v in saved.get("variants", ())]})

    def code_as_json(self) -> dict[str, Any]:
        """All but the two fields that ``run.json`` keeps in places of their own."""
        fields = {k: v for k, v in vars(self).items() if k not in ("parameters", "built_in")}
        return fields | {"variants": [variant._asdict() for variant in self.variants]}

    def weights(self, cell: Mapping[str, Any]) -> int | None:
        return next((variant.weights for variant in self.variants if variant.covers(cell)), None)

    def change_to(self, new: "Computation") -> str | None:
        """What makes ``new`` another computation, or ``None`` if it is the same one."""
        was, now = self.parameters, new.parameters
        # A parameter that one of our recipes has gained leaves its earlier results as they were.
        if new.built_in or (self.user_source and new.user_source):
            shared = [name for name in was if name in now]
            was, now = ({name: values[name] for name in shared} for values in (was, now))
        # A user's recipe inherits the parameters that ours gain, which are empty unless set.
        now = {name: value for name, value in now.items() if name in was or value != ""}
        values = "; ".join(f"{text} now" for text in differences(was, now))
        if self.built_in != new.built_in:
            return f"it is {'built in' if new.built_in else 'your own recipe'} now"

        same = [a.trace == b.trace for a in self.variants for b in new.variants if a.overlaps(b)]
        if same and all(same):
            return None
        if corrected := sorted({*self.corrections} ^ {*new.corrections}):
            return corrected[0] + " now" * (corrected[0] in new.corrections)
        if same and self.tracer == new.tracer:
            return values or "its code, or a value that the code reads"
        # Other versions trace the same code differently, so the code itself has to decide.
        if self.user_source and new.user_source and self.user_source != new.user_source:
            return values or "its code"
        one_revision = self.tracer.get("revision") == new.tracer.get("revision")
        edited = one_revision and self.our_source != new.our_source
        return values or ("the code of rdbp_jax" if edited else None)

    def continued_by(self, new: "Computation") -> "Computation":
        """The record once ``new``, which is the same computation, has added to the results."""
        earlier = [v for v in self.variants if not any(map(v.overlaps, new.variants))]
        return dataclasses.replace(
            new,
            variants=[*(earlier if self.tracer == new.tracer else ()), *new.variants],
            assumed=self.assumed or (self.user_source is None and not self.built_in),
            redone=self.redone,
        )


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    for name in {**old, **new}:
        was, now = old.get(name), new.get(name)
        if was != now and str(was) != str(now):  # NaN differs even from itself.
            yield f"{name} {old.get(name, 'unset')} against {new.get(name, 'unset')}"
