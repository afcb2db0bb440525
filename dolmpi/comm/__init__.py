"""The ranks of a job and the exchange between neighbours."""
