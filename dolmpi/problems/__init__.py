"""Objectives, their gradients and their metrics."""

# By name, so that a run imports only its own problem.
PROBLEMS = {
    "bilinear": "dolmpi.problems.bilinear:Bilinear",
    "game": "dolmpi.problems.matrix_game:MatrixGame",
    "auc": "dolmpi.problems.auc:AUC",
}
