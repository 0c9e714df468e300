"""lm-evaluation-harness as a source of tasks, prompts and metrics."""
