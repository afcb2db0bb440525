"""The ready objectives reach optima that scipy and numpy find by other means."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit
from torch_cases import nn, torch

import dolmpi as dm

RANDOM = np.random.default_rng(0)
GROUPS = np.repeat([0, 1, 2], [16, 38, 6])  # no site has all three, and one has only one
INPUTS = np.c_[RANDOM.normal(size=(60, 2)) + 0.5 * GROUPS[:, None], np.ones(60)]
TARGETS = INPUTS @ [1, -1, 0] + (GROUPS == 2) * 2 + RANDOM.normal(size=60) * 0.5


def in_a_plain_loop(model, objective, loss, columns, steps):
    adam = torch.optim.Adam(model.parameters(), 0.05)
    optimizers = adam, objective.optimizer()
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, steps)
    for _ in range(steps):
        loss(columns).backward()
        for each in optimizers:
            each.step()
            each.zero_grad()
        schedule.step()


def on_skewed_sites(model, objective, loss, columns, steps):
    """Three sites of unequal size, on a path."""
    parts = [each.split([len(each) * own // 6 for own in (1, 2, 3)]) for each in columns]

    def optimizer():
        adam = torch.optim.Adam(model.parameters(), 0.05)
        return torch.optim.lr_scheduler.CosineAnnealingLR(adam, steps)

    problem = dm.Torch(
        model, objective, loss, lambda k: [[own[k] for own in parts]], optimizer=optimizer
    )
    dm.solve(problem, network=dm.Network("path", agents=3), steps=steps, verbose=False)


@pytest.fixture(params=[in_a_plain_loop, pytest.param(on_skewed_sites, marks=pytest.mark.system)])
def fit(request):
    """The weights of a linear model, trained on `loss(outputs, *columns)`."""

    def fit(objective, loss, *columns, inputs=INPUTS, steps=500):
        model = nn.Linear(3, 1, bias=False).double()
        nn.init.zeros_(model.weight)

        def whole(batch):
            return loss(model(batch[0])[:, 0], *batch[1:])

        columns = [torch.tensor(each) for each in (inputs, *columns)]
        request.param(model, objective.double(), whole, columns, steps)
        return model.weight.detach().numpy()[0]

    return fit


def least(function, constraints, unknowns=3):
    """By SLSQP, where `constraints` are at most 0."""
    bound = {"type": "ineq", "fun": lambda point: -np.asarray(constraints(point))}
    found = minimize(function, np.zeros(unknowns), constraints=bound, tol=1e-10)
    assert found.success
    return found


def errors(weights):
    return (INPUTS @ weights[:3] - TARGETS) ** 2


def by_group(values):
    return np.bincount(GROUPS, values) / np.bincount(GROUPS)


def test_auc_minimises_the_loss_over_all_pairs(fit):
    positive, auc = GROUPS == 2, dm.PairwiseAUC()
    pairs = (INPUTS[positive, None] - INPUTS[~positive]).reshape(-1, 3)[:, :2]
    expected = np.linalg.lstsq(pairs, np.ones(len(pairs)))[0]
    np.testing.assert_allclose(fit(auc, auc, positive)[:2], expected, atol=2e-3)


@pytest.mark.parametrize("unit", [1, 1000])
def test_worst_group_in_any_unit_and_with_a_group_that_nobody_has(fit, unit):
    worst = dm.WorstGroup(4)
    weights = fit(worst, lambda out, y, g: worst(unit * (out - y) ** 2, g), TARGETS, GROUPS)
    best = least(lambda point: point[3], lambda point: by_group(errors(point)) - point[3], 4)
    assert by_group(errors(weights)).max() == pytest.approx(best.fun, rel=0.01)


def test_cvar_minimises_the_mean_of_the_largest_losses(fit):
    cvar = dm.CVaR(0.2)
    weights = fit(cvar, lambda out, y: cvar((out - y) ** 2), TARGETS)
    best = least(  # the weights, the threshold and each example's excess
        lambda point: point[3] + point[4:].mean() / 0.2,
        lambda point: np.r_[errors(point) - point[3] - point[4:], -point[4:]],
        64,
    )
    assert np.sort(errors(weights))[-12:].mean() == pytest.approx(best.fun, rel=0.01)


@pytest.mark.parametrize("unit", [1, 1000])
def test_constraints_bind_only_where_they_must(fit, unit):
    constrained = dm.Constraints(at_most=[0.5 * unit, 50])

    def loss(out, y):
        return constrained((out - y) ** 2, unit * out**2, out)

    best = least(lambda w: errors(w).mean(), lambda w: np.mean((INPUTS @ w) ** 2) - 0.5)
    np.testing.assert_allclose(fit(constrained, loss, TARGETS), best.x, atol=5e-3)
    assert constrained.dual[0].item() * unit == pytest.approx(best_multiplier(), rel=0.02)
    assert constrained.dual[1].item() == pytest.approx(0, abs=1e-6)


def best_multiplier():
    """The constraint shrinks the least-squares fit by 1 / (1 + multiplier)."""
    fitted = INPUTS @ np.linalg.lstsq(INPUTS, TARGETS)[0]
    return np.sqrt(np.mean(fitted**2) / 0.5) - 1


@pytest.mark.parametrize(
    ("criterion", "strata"),
    [
        ("demographic_parity", [[0, 1]]),
        pytest.param("equal_opportunity", [[1]], marks=pytest.mark.system),
        pytest.param("equalized_odds", [[0], [1]], marks=pytest.mark.system),
    ],
)
def test_fairness_meets_its_bound_at_the_least_loss(fit, criterion, strata):
    random, groups = np.random.default_rng(1), np.repeat([0, 1], [300, 900])
    inputs = np.c_[random.normal(size=(1200, 2)) + np.outer(groups, [1.5, 0]), np.ones(1200)]
    labels = random.random(1200) < expit(inputs @ [1, 1.5, -1])
    fair = dm.Fairness(0.1, criterion=criterion)
    weights = fit(fair, fair, labels, groups, inputs=inputs)

    def gaps(decisions):
        cells = [[np.isin(labels, own) & (groups == g) for g in (0, 1)] for own in strata]
        return np.abs([decisions[one].mean() - decisions[zero].mean() for zero, one in cells])

    def entropy(w):
        return np.logaddexp(0, np.where(labels, -1, 1) * (inputs @ w)).mean()

    assert 0.07 < gaps(inputs @ weights > 0).max() <= 0.1
    best = least(entropy, lambda w: gaps(expit(inputs @ w)) - gaps(expit(inputs @ weights)))
    assert entropy(weights) == pytest.approx(best.fun, rel=1e-3)


def test_tol_waits_for_the_dual():
    """The start is the least loss, but it misses the bound."""
    point, constrained = nn.Parameter(torch.ones(1)), dm.Constraints(0.5)
    problem = dm.Torch(
        point,
        constrained,
        lambda batch: constrained((point - 1) ** 2 + 1, point),
        lambda k: [None],
        optimizer=lambda: torch.optim.SGD([point], 0.1),
    )
    result = dm.solve(problem, network=dm.Network("ring", agents=2), tol=1e-4, verbose=False)
    assert result.status == "converged"
    assert (point.item(), constrained.dual.item()) == pytest.approx((0.5, 1), abs=0.01)


CALLS = {
    "auc": (dm.PairwiseAUC, lambda own, out, g: own(out, g)),
    "worst": (lambda: dm.WorstGroup(2), lambda own, out, g: own(out**2, g)),
    "cvar": (lambda: dm.CVaR(0.3), lambda own, out, g: own(out**2)),
    "constraints": (lambda: dm.Constraints(0.1), lambda own, out, g: own(out**2, out + g)),
    "fairness": (lambda: dm.Fairness(0.01), lambda own, out, g: own(out, g, g)),
}


def warmed_up(name, factor=1.0):
    """The objective after a few steps, and the gradients that it gives for a part of the data."""
    make, call = CALLS[name]
    objective, groups = make().double(), torch.tensor(GROUPS > 0)
    outputs, optimizer = torch.tensor(TARGETS, requires_grad=True), objective.optimizer()
    for _ in range(5):
        optimizer.zero_grad()
        (factor * call(objective, outputs, groups)).backward()
        optimizer.step()

    def gradients(part):
        loss = call(objective, outputs[part], groups[part])
        found = torch.autograd.grad(loss, [outputs, *objective.parameters()])
        return torch.cat([each.flatten() for each in found])

    return objective, gradients


@pytest.mark.parametrize("name", CALLS)
@settings(max_examples=10, deadline=None, derandomize=True)
@given(cut=st.integers(1, 59))
def test_any_split_gives_the_pooled_gradient(name, cut):
    _, gradients = warmed_up(name)
    split = cut * gradients(slice(cut)) + (60 - cut) * gradients(slice(cut, 60))
    torch.testing.assert_close(split / 60, gradients(slice(60)))


@pytest.mark.parametrize("name", CALLS)
def test_a_factor_on_the_loss_leaves_the_dual_alone(name):
    torch.testing.assert_close(
        warmed_up(name, -300)[0].state_dict(), warmed_up(name)[0].state_dict()
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dm.WorstGroup(1), "from 2 to 100,000"),
        (lambda: dm.CVaR(0), "above 0"),
        (lambda: dm.Constraints([]), "finite number"),
        (lambda: dm.Fairness(2), "from 0 to 1"),
        (lambda: dm.Fairness(0.1, criterion="equalised_odds"), "did you mean 'equalized_odds'"),
        (lambda: dm.CVaR(0.1)(torch.ones(())), 'reduction="none"'),
        (lambda: dm.PairwiseAUC()(torch.ones(3, 2), 1), r"not shape \(3, 2\)"),
        (lambda: dm.PairwiseAUC()(torch.ones(2), torch.tensor([1, -1])), "0 to 1, not -1"),
        (lambda: dm.WorstGroup(2)(torch.ones(3), torch.ones(2)), "2 groups for 3 examples"),
        (lambda: dm.Constraints([1, 2])(torch.ones(3), torch.ones(3)), "2, not 1"),
        (lambda: dm.WorstGroup(2)(torch.ones(1), ["north"]), "0 to 1, not .'north'"),
        (lambda: dm.CVaR(0.1)(torch.ones(3, device="meta")), "move it"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(dm.InputError, match=message):
        call()
