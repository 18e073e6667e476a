"""Arguments in, presentation out: the command line, plots and scikit-learn estimators."""
