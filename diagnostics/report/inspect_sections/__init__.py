"""The sections of the page of `shadows inspect`, one a file."""
