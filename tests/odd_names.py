"""A sweep whose names would be markup, were they not kept as text."""

import networkx as nx

import dolmpi as dm

ODD = '_</script><b id="odd">$\\nope$ & <!--'


def odd_sweep():
    local = dm.Local(lambda x, y, _: y, lambda x, y, _: x)
    problem = dm.Custom(lambda k: local, [1.0], [1.0], metrics=lambda x, y: {ODD: x[0] ** 2})
    spec = {"problem": problem, "network": nx.path_graph([ODD, "b"]), "steps": 60}
    methods = {ODD: dm.DOL(0.3), "plain": dm.DOL(0.1), "wild": dm.DOL(9)}
    return dm.sweep(spec, {"algorithm": methods}, trials=2, out="<i>&out")
