"""A user's script: from_spec.py SPEC."""

import sys

from reporting import report

import dolmpi as dm

report(seconds_per_step=dm.run(sys.argv[1], verbose=False).seconds_per_step)
