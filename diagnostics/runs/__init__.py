"""What is known of runs, whoever trained them, and the audit of their comparison."""
