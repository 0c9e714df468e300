"""What every other package needs: errors, safe writes, fingerprints and users' files."""
