"""The analysis: from a design and tables of measurements to contrasts and verdicts."""
