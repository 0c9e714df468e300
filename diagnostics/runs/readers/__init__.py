"""Runs from elsewhere: another trainer's files, and a user's long table."""
