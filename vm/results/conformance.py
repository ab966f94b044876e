"""Each wafer's state against its spec limits: the one definition of "at risk"."""

import numpy as np
import pandas as pd

from vm.config import Config
from vm.history.known import read_measurements, standing
from vm.history.limits import SpecLimits, chance_outside, spec_limits
from vm.results.estimates import read_screening
from vm.results.maps import measured_sites
from vm.results.quarantine import entries_by_wafer
from vm.schemas.inputs import ABOVE, BELOW, REPEAT
from vm.schemas.results import AT_RISK, ESTIMATE_KEY
from vm.store import Store

__all__ = ["NOT_KNOWN", "RISKS", "STATES", "result_in_words", "states_of", "with_states"]

NOT_KNOWN = "not known"
RISKS = ("out of spec", "out of spec at a site", "may be out of spec")  # a wafer in one of these is at risk
STATES = (*RISKS, NOT_KNOWN, "likely in spec", "in spec", "no limits")  # the worst first


def with_states(config: Config, store: Store, estimates: pd.DataFrame) -> pd.DataFrame:
    """Add to rows of `read_estimates` their limits, their `state`, and what it rests on.

    That is `sites_outside`, and for a result that cannot stand as `measured`, its words as `other_result`,
    the range in which it puts the wafer as `least` and `most`, and whether that range `is_certain`.
    """
    rows = estimates.merge(_other_results(config, store), on=ESTIMATE_KEY, how="left")
    rows["other_result"] = rows["other_result"].fillna("").where(rows["measured"].isna(), "")
    rows = rows.assign(lsl=-np.inf, usl=np.inf, site_lsl=-np.inf, site_usl=np.inf)
    for target in config.specs:
        own = rows[rows["target"] == target]
        rows.loc[own.index, ["lsl", "usl"]] = np.transpose(spec_limits(config, target, own))
        if config.metrology.site and target in config.metrology.targets:
            limits = spec_limits(config, target, own, of_sites=True)
            rows.loc[own.index, ["site_lsl", "site_usl"]] = np.transpose(limits)
    rows["sites_outside"] = _sites_outside(config, store, rows)
    rows["state"] = states_of(rows)
    return rows.assign(is_at_risk=rows["state"].isin(RISKS))


def states_of(rows: pd.DataFrame) -> pd.Categorical:
    """Return the first of the STATES that holds for each row."""
    limits = SpecLimits(rows["lsl"].to_numpy(), rows["usl"].to_numpy())
    has_limits = np.isfinite(rows[["lsl", "usl", "site_lsl", "site_usl"]]).any(axis=1)
    is_unmeasured = rows["measured"].isna()
    chance = chance_outside(rows)
    # A result in the quarantine may be the truth, so one beyond a limit stands until someone excludes it.
    is_reported_outside = (rows["most"] < limits.lower) | (rows["least"] > limits.upper)
    is_suspect = is_reported_outside | limits.excludes(rows["estimate"]) | (chance >= AT_RISK)
    conditions = [
        limits.excludes(rows["measured"]) | (is_reported_outside & rows["is_certain"].eq(True)),
        rows["sites_outside"] > 0,
        is_unmeasured & is_suspect,
        is_unmeasured & (np.isnan(chance) | (rows["trust"] != "ok")),
        is_unmeasured,
        ~is_unmeasured,
    ]
    codes = np.select([has_limits & holds for holds in conditions], range(len(conditions)), len(conditions))
    return pd.Categorical.from_codes(codes, STATES, ordered=True)


def result_in_words(results: pd.DataFrame) -> pd.Series:
    """Describe rows of MEASUREMENTS, such as ">505 on MET2"."""
    words = [
        f"{qualifier}{value:.6g}{gauge and f' on {gauge}'}" + f", the mean of {wafers} wafers" * (wafers > 1)
        for qualifier, value, gauge, wafers in results[["qualifier", "value", "gauge", "wafers"]].to_numpy()
    ]
    return pd.Series(words, results.index, "str")


def _other_results(config: Config, store: Store) -> pd.DataFrame:
    """Describe each run's result that is a bound, a lot's mean or a repeat, or that was set aside."""
    judged = read_screening(store)[["reason", "wafers"]].set_axis(["fault", "judged_wafers"], axis=1)
    rows = read_measurements(store).join(judged, on="measurement_id")
    rows["fault"] = rows["fault"].mask(rows["decision"] == "release", "")
    rows["wafers"] = rows["judged_wafers"].fillna(rows["wafers"]).astype(int)

    taken = standing(rows.dropna(subset="fault"))
    taken = taken[(taken["fault"] != "") | (taken["qualifier"] != "") | (taken["wafers"] > 1)]
    remarks = taken["fault"].map({"": "", REPEAT: ", as for another wafer"}).fillna(", in the quarantine")
    taken = taken.assign(
        other_result=result_in_words(taken) + remarks.astype("str"),
        least=_end_of_range(taken, ABOVE, -np.inf),
        is_certain=(taken["fault"] == "") & (taken["wafers"] == 1),
        most=_end_of_range(taken, BELOW, np.inf),
    )
    excluded = rows[rows["decision"] == "exclude"][::-1]
    excluded = excluded.assign(other_result=result_in_words(excluded) + ", excluded")
    refused = entries_by_wafer(config, store).dropna(subset="run_id")
    refused = refused.assign(other_result="in the quarantine")
    columns = [*ESTIMATE_KEY, "other_result", "least", "most", "is_certain"]
    results = pd.concat([taken[columns], excluded[columns[:3]], refused[columns[:3]]])
    return results.drop_duplicates(ESTIMATE_KEY)


def _end_of_range(results: pd.DataFrame, closing: str, endless: float) -> pd.Series:
    """Return one end of each result's range. A bound closes one end, just past its value."""
    ends = results["value"].where(results["qualifier"] == "", endless)
    return ends.mask(results["qualifier"] == closing, np.nextafter(results["value"], -endless))


def _sites_outside(config: Config, store: Store, rows: pd.DataFrame) -> pd.Series:
    """Count each row's measured sites that lie outside the sites' limits."""
    judged = rows[rows["measured"].notna() & np.isfinite(rows[["site_lsl", "site_usl"]]).any(axis=1)]
    if judged.empty:
        return pd.Series(0, rows.index)
    readings = measured_sites(config, store, judged)
    wafers = judged.iloc[readings["row"]]
    is_outside = SpecLimits(wafers["site_lsl"], wafers["site_usl"]).excludes(readings["measured"].to_numpy())
    return is_outside.groupby(level=0).sum().reindex(rows.index, fill_value=0)
