"""Which models can take several examples in one row without one attending to another."""

#: Families that start a new sequence wherever `position_ids` go back to 0. The tests hold each
#: against its examples taken one by one.
PACKABLE = frozenset(
    {
        *("gemma", "gemma2", "gpt2", "gpt_neox", "granite", "llama", "mistral", "olmo2"),
        *("phi", "phi3", "qwen2", "qwen3", "smollm3"),
    }
)
#: Flash attention looks for those starts only in a batch of one row.
PACKING_ATTENTION = (None, "eager", "sdpa")
