"""One module a command of `shadows`."""
