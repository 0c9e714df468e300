"""Running a transformers model, as training, scoring and some operations all do."""
