"""Where text comes from: the user's files, `datasets`, and the built-in texts."""
