"""The default solver for sampled gradients: tracking DOL, averaged, with ever less noise.

A step is DOL with tracking on a batch of samples. Gossip and step sizes are as for exact gradients,
but an exchange removes four fifths of the disagreement. The last iterate has a floor that no step
size removes, so the history and the result show an average. It weighs the t-th sample by t^2, and
starts afresh when it lags behind.

An epoch begins at the average and has 16 windows of steps. Windows double until their means are
independent, and after that the batch doubles. Each window adds one reduction of about ten numbers
a variable. Iterates that blow up return to the epoch's start: the batch grows if noise caused it,
and otherwise the step shrinks, as it does when iterates bounce across the solution.

The windows' scatter gives the variance, with a margin of 1.4 to 3.6 deviations, and the change from
the last epoch gives the bias. Their sum is compared with the answer's size or, if that cannot be
told from zero, with a tenth of its distance from the start. The test errs on the safe side by about
five times, and `python benchmarks noise` counts its misses on 160 fresh problems.

Each step of the budget pays for ten samples an agent. The run gives up if the noise needs over
twice the budget, or if it still drifts after an eighth of it, as along a line of solutions. With
`steps`, the step shrinks in place of the batch growing, and the squared error falls as 1 / steps.
"""
