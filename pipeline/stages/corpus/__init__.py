"""The `corpus` stage, for runs that read tokens and for those that read examples."""
