"""The folders of runs and sweeps: their files' names, their manifests, and writing safely.

docs/run-folder.md describes the files that users read. These are the others.

network.npz has A[speakers[e], listeners[e]] = values[e], ordered by listener and then by speaker.
For graphs that take turns, `ends` gives the end of each one's entries. `names` are the agents'.

identity.json has
    facts               as text: the spec's fixed keys, the graph's checksum, shapes, type and sets
    checksums           of each agent's data
    gradients           without checksums: the norm and a projection of each agent's first gradient

checkpoint/step-N.npz, with N the finished steps in 13 digits, has
    algorithm/NAME      a row for each agent: `z`, the algorithm's memories, and channels' copies
    problem/NAME        a row for each agent: the problem's state, such as a generator's
    controller/NAME     what the choice of steps remembers: rows by agent, or one common array
    monitor/total       for games, the sum of each agent's iterates
    history/I           column I of the history
    checkpoint.json     with these keys:
        step, seconds, timeline, seconds_waiting, costs
        status, reason      if the run ended here; else null and empty
        steps, tol          the limits in force
        arrays, common      the type and row shape of each array by agent; the common arrays' names
        controller/NAME     the rest of what the choice of steps remembers
        columns, evaluated  the history's columns, and those that need a pass over the data
        scale               the iterates' norm at the start, by which divergence is judged
        run                 the CRC-32 of identity.json, which ties the checkpoint to its run

Format 1 lacks `writer`, `first_format`, `files`, `reason` and the status `unconverged` in run.json,
and `controller/NAME`, `common`, `reason`, `steps` and `timeline` in checkpoints. A JSON key that is
missing or of the wrong type is refused by name.
"""
