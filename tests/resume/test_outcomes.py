"""What the supervisor makes of a launch, from what its ranks notify and how its launcher ends."""

import pytest

from dolmpi.supervision.outcome import Launch

JOINED, SURVIVING = [("joined", None)], [("joined", None), ("surviving", None)]
KILL, CRASH = ("ended", [1, 137]), ("ended", [0, 139])


@pytest.mark.parametrize(
    ("heard", "returncode", "code", "may_restart"),
    [
        ([*SURVIVING, KILL, ("exit", 6)], 0, 6, False),
        ([*SURVIVING, KILL, CRASH], 0, 1, True),  # Open MPI's own, as it recovers
        ([*SURVIVING, CRASH, KILL], 0, 1, False),  # the user's
        ([*SURVIVING, ("exit", 1), KILL], 137, 1, False),
        ([*SURVIVING], 0, 1, True),  # a lost host, for which Open MPI exits with 0
        ([*JOINED, KILL, ("exit", 1)], 1, 1, True),  # an error that the death caused
        ([*JOINED, ("ended", [0, 2])], 0, 2, False),
        ([*JOINED, ("ended", [1, 0])], 0, 1, False),
        ([], 1, None, False),  # the launcher's own failure
    ],
)
def test_only_what_is_no_fault_of_the_users_is_restarted(heard, returncode, code, may_restart):
    launch = Launch(limit=300)
    for subject, value in heard:
        launch.hear(subject, value)
    launch.conclude(returncode, b"", is_reported=True)
    assert (launch.code, launch.may_restart) == (code, may_restart)
