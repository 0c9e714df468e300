"""The report's part on repeated prompts: the paper's Tables 3 to 8, Figs. 13 to 15 and 26."""
