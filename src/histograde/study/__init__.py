"""Studies that train many graders on one cohort: their plan, runs and results."""
