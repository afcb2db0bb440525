"""Objectives, their gradients and their metrics."""

# By name, so that a run imports only its own problem.
PROBLEMS = {
    "bilinear": "dolmpi.problems.bilinear:Bilinear",
    "game": "dolmpi.problems.matrix_game:MatrixGame",
    "auc": "dolmpi.problems.auc:AUC",
    "logistic": "dolmpi.problems.supervised:Logistic",
    "ridge": "dolmpi.problems.supervised:Ridge",
    "robust-logistic": "dolmpi.problems.supervised:RobustLogistic",
    "robust-ridge": "dolmpi.problems.supervised:RobustRidge",
    "fair-logistic": "dolmpi.problems.fair_logistic:FairLogistic",
    "per-sample-logistic": "dolmpi.problems.per_sample_logistic:PerSampleLogistic",
    "adversarial": "dolmpi.problems.adversarial:Adversarial",
    "policy-evaluation": "dolmpi.problems.policy_evaluation:PolicyEvaluation",
    "nonconvex-pl": "dolmpi.problems.nonconvex_pl:NonconvexPL",
}
