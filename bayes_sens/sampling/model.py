"""For those who would rather run PyMC themselves."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from bayes_sens.core import checks, compat
from bayes_sens.optimize import solve
from bayes_sens.priors.choice import choose
from bayes_sens.sampling.diagnostics import announced
from bayes_sens.sampling.dispatch import noise_of
from bayes_sens.sampling.result import BSV
from bayes_sens.spaces import Space, bind
from bayes_sens.study import Study

# What the pilot found out about each model, for as long as the model lives.
_BUILT: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


@compat.filters_kept()
def build_model(
    study: Study, space: Space, prior: Any = None, *, delta: float | None = None, random_seed: int | None = 1
) -> Any:
    """Return the prior as a `pm.Model` whose Potential holds it to the reversals, and which starts from one.

    The Potential is -(max(margin, 0) / scale)^2 / 2, where the margin is how far tau is from `delta`. It is zero
    on reversals, so the draws whose `reverses` is true follow the constrained prior exactly; `summarize` keeps
    those. The model also records the assumption, `tau`, `divergence` and `sensitivity`.

    It is for `pm.sample`. `pm.sample_smc` would put every particle at the start: use `bsv(method="smc")`.

    Parameters
    ----------
    random_seed
        For the pilot run that finds the start, the scale and P(reversal).

    Examples
    --------
    >>> study = bs.Study.from_estimates(bs.datasets.simulation_table(), covariates=["x1", "x2", "x3", "x4"])
    >>> bs.build_model(study, bs.Confounding()).potentials
    [reversal]
    """
    compat.load_pymc()
    from bayes_sens.priors.custom.program import Program
    from bayes_sens.sampling.constrained import constrain
    from bayes_sens.sampling.general import require_density

    rng = np.random.default_rng(checks.seed(random_seed))
    problem = bind(study, space, delta)
    require_density(chosen := choose(problem, prior, study))
    if not problem.reachable or problem.on_edge:
        raise ValueError(
            f"Nothing inside {problem.name} takes the estimate to {problem.decision.delta:g}, so there are no "
            "reversals to sample. bsv and worst_case report this case."
        )
    program = Program(problem, chosen)
    _BUILT[program.model] = constrain(program, rng)[0], noise_of(study, problem)
    return program.model


@compat.filters_kept()
def summarize(idata: Any, model: Any) -> BSV:
    """Turn a run of a model from `build_model` into a BSV, and check its R-hat, ESS and divergences.

    The result's `idata.posterior` has the reversals, in chains of equal length. The run as it was given is in
    the groups `whole_run` and `whole_run_stats`.

    Examples
    --------
    >>> model = bs.build_model(study, bs.Confounding())  # doctest: +SKIP
    >>> bs.summarize(pm.sample(model=model), model)  # doctest: +SKIP
    """
    if model not in _BUILT:
        raise TypeError("summarize(idata, model) needs the very model that build_model returned, not a copy.")
    from bayes_sens.sampling import mcmc

    constrained, noise = _BUILT[model]
    problem, chosen = constrained.prior.problem, constrained.prior.chosen
    whole, needed = compat.group(idata, "posterior"), [*(b.name for b in problem.blocks), "tau", "reverses"]
    if missing := [name for name in needed if name not in whole]:
        raise ValueError(
            f"The run's posterior lacks {checks.listing(missing)}. Pass what pm.sample(model=model) returned."
        )
    if any(whole[b.name].shape[2:] != b.shape for b in problem.blocks) or not mcmc.belongs(whole, problem):
        raise ValueError(f"This run is not of this model of {problem.name}. Pass the model that was sampled.")
    if "beta" in compat.group(idata, "sample_stats"):
        raise ValueError(
            "pm.sample_smc starts every particle at this model's initial value, so its run does not follow the "
            'prior. Use pm.sample, or bsv(..., method="smc").'
        )
    found = announced(mcmc.conclude(idata, constrained, model))
    posterior = found.groups().posterior
    assert posterior is not None
    return BSV.of(found, solve(problem), chosen, posterior.points[..., 0].size, None, noise)
