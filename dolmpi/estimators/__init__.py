"""scikit-learn estimators over the problems on tables."""
