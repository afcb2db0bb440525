"""The default solver for exact gradients: tracking DOL, steered by Anderson mixing.

It also serves `centralized`. A step is DOL with tracking, or a plain gradient step where a table
problem only minimises. An exchange has enough rounds to remove nine tenths of the disagreement, or
more where links change. With a spectral gap g that is about 2 / sqrt(g) Chebyshev rounds on a
fixed, balanced network, and 2 / g on others.

Each variable's step size comes from gradients at nearby points. It is measured again at growing
intervals, and whenever steps go wrong; those steps are taken back.

After each cycle of three steps, or of one plain step, Anderson mixing combines up to 200 earlier
outcomes, within 256 MB in all. A proximal term limits its leaps, and keeps it from stationary
points that repel. Vectors go only to neighbours. A cycle adds one reduction, of eight numbers for
each earlier outcome and a few dozen more. Reductions and probing gradients are in the costs, and
the history shows the last outcome that was accepted.

The error is estimated as a cycle's move times the largest condition number seen, against each
variable's own size. It must be 50 times below the accuracy twice in a row; `tol` replaces that
test. The run gives up when its iterates drift without end, when rounding stops it, or when its
residual has not halved for 3,000 steps and for five times as long as the run took before. An
endless slope, such as exp(x)'s, goes unseen once it is too gentle to show above rounding.

With `steps` it takes exactly those, and stands still once rounding allows no more progress. It
ignores `local_steps`, and waits for agents that sleep. On an entropic simplex it takes Euclidean
steps, unless gradients are unbounded at the edges.

`python benchmarks defaults` tries it on 210 fresh problems with known solutions.
"""
