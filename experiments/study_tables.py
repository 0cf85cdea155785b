"""The study's tables, from its summaries alone."""

from collections.abc import Iterator

import pandas as pd
import study_plan as plan
from study_summaries import SCORES, Summaries, as_text, grid_of, search_keys

from rdbp_jax.report.statistics import estimate

MEASURES = [*SCORES, "forgetting"]


def measures(summaries: Summaries, stage: str, config: str, values: plan.Values) -> pd.DataFrame:
    """With a row a seed."""
    scores = summaries.scores(stage, config, values)
    return scores.assign(forgetting=scores["plasticity"] - scores["stability"])


def ranking(summaries: Summaries) -> dict[str, pd.DataFrame]:
    """The scored configs, best first: those that store no images, and then those that do."""
    entrants = summaries.entrants().items()
    scored = {c: measures(summaries, "scoring", c, values) for c, values in entrants}

    def place(config: str) -> tuple[bool, float]:
        return config in plan.STORE_IMAGES, -scored[config][SCORES].fillna(0).mean(axis=None)

    return {c: scored[c] for c in sorted((c for c in scored if len(scored[c])), key=place)}


def ranks(configs: list[str]) -> dict[str, str]:
    storing = [config for config in configs if config in plan.STORE_IMAGES]
    return {
        c: f"S{storing.index(c) + 1}" if c in storing else str(i) for i, c in enumerate(configs, 1)
    }


def leaderboard(summaries: Summaries) -> Iterator[dict[str, str]]:
    ranked, costs = ranking(summaries), summaries.costs()
    places = ranks(list(ranked))
    for config in {**places, **summaries.entrants()}:
        chosen = as_text(summaries.pick(config) or {}) or "defaults"
        chosen = "by the search" if config == plan.SEARCHED else chosen
        row = {"Rank": places.get(config, "-"), "Config": config, "Chosen": chosen}
        if config in ranked:
            row["Chosen"] += _divergences(ranked[config])
            row |= _intervals(ranked[config])
        else:
            row |= {name.capitalize(): "not run" for name in MEASURES}
        yield row | _costs(costs, config)


def tuning(summaries: Summaries) -> Iterator[dict[str, str]]:
    for config, (name, _) in plan.GRIDS.items():
        row = {"Config": config, "Parameter": name}
        for column, values in zip(("Low", "Middle", "High"), grid_of(config), strict=True):
            found = _means(summaries.scores("tuning", config, values))
            row[column] = f"{values[name]:g}: {found}{' ✓' * (values == summaries.pick(config))}"
        yield row


def search(summaries: Summaries) -> Iterator[dict[str, str]]:
    best = summaries.best_candidate()
    for stage, config, values in search_keys():
        if len(found := measures(summaries, stage, config, values)):
            means = {k.capitalize(): f"{100 * v:.1f}" for k, v in found.mean(skipna=False).items()}
            change = "none" if config == "rdbp" else as_text(values) + " ✓" * (values == best)
            yield {"Change to rdbp": change} | {
                k: v.replace("nan", "diverged") for k, v in means.items()
            }


def controls(summaries: Summaries) -> Iterator[dict[str, str]]:
    paper = measures(summaries, "scoring", "rdbp", {})
    for config in plan.CONTROLS:
        if len(found := measures(summaries, "scoring", config, {})):
            gains = _intervals(found - paper, "+z.1f")
            gains = {f"{k} - rdbp's": "" if config == "rdbp" else v for k, v in gains.items()}
            yield {"Config": config + _divergences(found)} | _intervals(found) | gains


def target(summaries: Summaries) -> Iterator[dict[str, str]]:
    """What came of the search, against the most plastic baseline and RDBP on the same seeds."""
    retested = summaries.retested()
    for stage, config in (
        ("scoring", plan.SEARCHED),
        ("retest", plan.CANDIDATE),
        ("retest", plan.SEARCHED),
    ):
        own, plastic, paper = (
            measures(summaries, stage, name, retested.get(name, {}))
            for name in (config, plan.MOST_PLASTIC, "rdbp")
        )
        if len(own) and len(plastic) and len(paper):
            gain = estimate((own - plastic)["plasticity"]).text(form="+z.1f")
            share = own["forgetting"].mean() / paper["forgetting"].mean()
            yield {
                "Recipe": config + _divergences(own),
                "Seeds": f"{own.index.min()} to {own.index.max()}",
                **_intervals(own),
                f"Plasticity - {plan.MOST_PLASTIC}'s": gain,
                "Share of rdbp's forgetting": f"{share:.0%}",
            }


def streams(summaries: Summaries) -> Iterator[dict[str, str]]:
    for stream, configs in plan.STREAMS.items():
        for config, values in configs.items():
            if len(found := summaries.scores(stream, config, values)):
                name = f"{config} {as_text(values)}{_divergences(found)}"
                yield {"Stream": stream, "Config": name} | _intervals(found)


def _divergences(by_seed: pd.DataFrame) -> str:
    lost = by_seed["plasticity"].isna().sum()
    return f" ({lost} of {len(by_seed)} seeds diverged)" if lost else ""


def _intervals(by_seed: pd.DataFrame, form: str = "z.1f") -> dict[str, str]:
    return {name.capitalize(): estimate(column).text(form=form) for name, column in by_seed.items()}


def _means(by_seed: pd.DataFrame) -> str:
    if by_seed.empty or by_seed.isna().any(axis=None):
        return "not run" if by_seed.empty else "diverged"
    return " / ".join(f"{100 * mean:.1f}" for mean in by_seed.mean())


def _costs(costs: pd.DataFrame | None, config: str) -> dict[str, str]:
    if costs is None or config not in set(costs["config"]):
        return {"Time": "-", "Extra MB": "-"}
    own, plain = (costs.set_index("config").loc[name] for name in (config, "relu"))
    return {
        "Time": f"{own['extra_time']:+z.0%}",
        "Extra MB": f"{(own['bytes'] - plain['bytes']) / 1e6:z.2f}",
    }
