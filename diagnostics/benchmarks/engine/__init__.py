"""Running a model: log-likelihoods and generated text, with no notion of a benchmark."""
