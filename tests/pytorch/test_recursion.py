"""Against a dense recursion in plain torch, with a copy of the modules for each agent."""

import copy

import numpy as np
import pytest
from reference import directed_matrix, perron
from torch_cases import contents, data, gan, nn, players, shard, solve, torch

import dolmpi as dm

AGENTS, STEPS, MU = 4, 5, (0.02, 0.03)
MATRIX = directed_matrix(AGENTS)
ROWS = np.array([len(shard(agent)) for agent in range(AGENTS)])


def trainable(*modules):
    return [p for module in modules for p in module.parameters() if p.requires_grad]


def flat(tensors):
    return torch.cat([tensor.detach().ravel() for tensor in tensors]).numpy()


def value(generator, critic, real):
    fake = generator(torch.randn(5, 3, dtype=real.dtype))
    return critic(real).tanh().mean() - critic(fake).tanh().mean()


def critics_own(generator, critic, real):
    return (value(generator, critic, real) - 1) ** 2


def dense(kind, start, samples, has_own_loss):
    """The agents' iterates and modules. A sample is a batch and the generator's state."""
    agents = [copy.deepcopy(start) for _ in range(AGENTS)]
    gains = ROWS / ROWS.sum() / perron(MATRIX)
    mu = np.repeat(MU, [len(flat(trainable(module))) for module in start])

    def field(z, step, leaves_a_trace):
        rows = []
        for k in range(AGENTS):
            parts = []
            for side in (0, 1):
                own = agents[k] if leaves_a_trace and side == 0 else copy.deepcopy(agents[k])
                nn.utils.vector_to_parameters(torch.tensor(z[k]), trainable(*own))
                batch, state = samples(step, k, side)
                torch.set_rng_state(state)
                if side and has_own_loss:
                    loss = critics_own(*own, batch)
                else:
                    loss = value(*own, batch) * (1, -1)[side]
                parts += torch.autograd.grad(loss, trainable(own[side]))
            rows.append(gains[k] * flat(parts))
        return np.array(rows)

    z = old = np.tile(flat(trainable(*start)), (AGENTS, 1))
    mean = square = 0
    before = None
    for step in range(STEPS):
        now = field(z, step, True)
        if kind == "dol":
            before = field(old, step, False)
        else:
            mean = 0.5 * mean + 0.5 * now
            square = MATRIX.T @ (0.999 * square + 0.001 * now**2)
            root = np.sqrt(square / (1 - 0.999 ** (step + 1)))
            now = mean / (1 - 0.5 ** (step + 1)) / (root + 1e-4)
        old, z = z, MATRIX.T @ (z - mu * (2 * now - (now if before is None else before)))
        before = now
    return z, agents


@pytest.mark.parametrize("kind", ["dol", "adam"])
@pytest.mark.parametrize("has_own_loss", [False, True])
@pytest.mark.parametrize("shared_batch", [False, True])
def test_iterates_and_statistics(kind, has_own_loss, shared_batch):
    modules = players(dtype=torch.float64)
    start, seen = copy.deepcopy(modules), []

    def watched(function):
        def loss(batch):
            seen.append((batch.clone(), torch.get_rng_state()))
            return function(*modules, batch)

        return loss

    def note(progress):  # drops the calls of the set-up
        if progress.step == 0:
            seen.clear()

    problem = dm.Torch(
        *modules,
        watched(value),
        lambda k: data.DataLoader(shard(k, torch.float64), 3, shuffle=True),
        maximiser_loss=watched(critics_own) if has_own_loss else None,
        shared_batch=shared_batch,
    )
    algorithm = dm.DOL(*MU) if kind == "dol" else dm.OptimisticAdam(*MU, epsilon=1e-4)
    result = solve(problem, algorithm, MATRIX, steps=STEPS, every=STEPS, callback=note)

    calls, passes = 1 + (kind == "dol"), 2 - (shared_batch and not has_own_loss)
    assert len(seen) == AGENTS * passes * (STEPS * calls + 1)  # and the last evaluation

    def samples(step, agent, side):
        return seen[((step * AGENTS + agent) * passes + min(side, passes - 1)) * calls]

    pairs = [[samples(t, k, side)[0] for side in (0, 1)] for t in range(STEPS) for k in range(4)]
    assert all(torch.equal(*pair) for pair in pairs) == shared_batch
    z, agents = dense(kind, start, samples, has_own_loss)
    np.testing.assert_allclose(result.iterates[:, : z.shape[1]], z, atol=1e-11)
    np.testing.assert_allclose(flat(trainable(*modules)), perron(MATRIX) @ z, atol=1e-11)
    np.testing.assert_array_equal(flat(trainable(*modules)), np.r_[result.x, result.y])

    norms, shares = [generator[1] for generator, _ in agents], ROWS / ROWS.sum()
    means = np.array([norm.running_mean.numpy() for norm in norms])
    squares = np.array([norm.running_var.numpy() for norm in norms]) + means**2
    pooled = modules[0][1]
    assert pooled.num_batches_tracked == STEPS
    np.testing.assert_allclose(pooled.running_mean, shares @ means, atol=1e-12)
    np.testing.assert_allclose(pooled.running_var, shares @ squares - (shares @ means) ** 2)


def test_tracking_reaches_the_pooled_least_squares_solution():
    model = nn.Linear(1, 1).double()
    shards = [shard(k, torch.float64) / 3 for k in range(AGENTS)]
    problem = dm.Torch(
        model, None, lambda b: (model(b[:, :1]) - b[:, 1:]).square().mean(), lambda k: [shards[k]]
    )
    algorithm = dm.SingleCallOptimistic(0.1, tracking=True)
    result = solve(problem, algorithm, MATRIX, steps=2000, every=20, tol=1e-4)
    assert result.status == "converged" and result.y.size == 0
    np.testing.assert_allclose(result.x, np.polyfit(*torch.cat(shards).numpy().T, 1), atol=1e-3)


def test_choosing_steps_leaves_no_trace():
    chosen, given = gan(), gan()
    result = solve(chosen, dm.DOL())
    solve(given, result.algorithm)
    assert result.status == "finished" and 0 < result.algorithm.mu_x < 1
    np.testing.assert_array_equal(contents(chosen), contents(given))


@pytest.mark.parametrize("algorithm", [dm.Extragradient(0.01), dm.DAGDA(0.01), dm.DMHSGD(0.01)])
def test_statistics_are_updated_once_a_step(algorithm):
    problem = gan()
    solve(problem, algorithm, steps=3)
    assert problem.minimiser[1].num_batches_tracked == 3
