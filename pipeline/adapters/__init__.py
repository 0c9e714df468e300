"""What several stages share: each module hands one library's data to another, or to DVC."""
