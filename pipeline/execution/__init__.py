"""Running the stages of the DVC graph side by side: one executor, with two back ends."""
