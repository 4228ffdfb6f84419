"""Named experiments: training several configurations, scoring them and comparing the scores."""
