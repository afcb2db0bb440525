"""A recorded step is data: it is read here with no problem, network or buffer."""

import pytest

import dolmpi as dm
from dolmpi.engine import operations as ops
from dolmpi.engine.recording import record
from dolmpi.engine.segments import Segment
from dolmpi.engine.tape import Setting

SEGMENTS = (
    Segment("price", range(2), (2,), sign=-1),
    Segment("power", range(2, 9), (7,), prox=dm.Box(0), private=True),
)


def test_tracking_sends_only_the_shared_columns():
    recording = record(dm.DOL(tracking=True).record, Setting(SEGMENTS))
    sends = [each for each in recording.operations if isinstance(each, ops.Send)]
    assert [(each.route.weighting, each.columns) for each in sends] == [
        ("conserve", range(2)),
        ("combine", range(2)),
    ]
    assert list(recording.memories) == ["z", "previous", "tracker_lead"]
    assert "prox_power(" in str(recording)


def test_the_listing_of_dol_is_its_equation():
    assert dm.DOL().describe().splitlines() == [
        "previous = z, in the first step",
        "v1, v2 = gradient(z, previous)",
        "send z + (-2, 2) mu v1 + (1, -1) mu v2, to combine",
        "v3 = receive()",
        "keep z = v3",
        "keep previous = z",
    ]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda s, z: z if s.field(z) else 2 * z, "cannot test one with if"),
        (lambda s, z: z * max(s.dot(z, z), 1), "cannot test one with if"),
        (lambda s, z: z if s.number == 0 else 2 * z, "compare vectors with"),
        (lambda s, z: z + s.random(), "both be like the iterate"),
        (lambda s, z: s.dot(z, z), "must return the next iterate"),
        (lambda s, z: s.when(z, z, z), "must be a scalar"),
        (lambda s, z: s.when(s.random() < 0.5, lambda: s.combine(z), z), "needs all agents"),
        (lambda s, z: s.repeat(s.agent, lambda v: v, z), "same for all agents"),
        (lambda s, z: s.repeat(2, lambda v: s.previous("old", v), z), "outside s.when"),
        (lambda s, z: s.repeat(2, lambda v: (v, v), z), "like each that it takes"),
        (lambda s, z: z["prices"], "did you mean 'price'"),
        (lambda s, z: s.mu * s.number * z, "s.mu scales a vector like the iterate"),
    ],
)
def test_a_step_that_could_not_be_right_is_refused(rule, message):
    with pytest.raises(dm.InputError, match=message):
        record(rule, Setting(SEGMENTS))
