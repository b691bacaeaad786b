"""What every package needs to run: errors, atomic writes, progress, caches and parallel work."""
