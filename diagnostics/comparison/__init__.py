"""From tables of measurements to an audit of the control, paired contrasts and verdicts."""
