"""The library's own compiled programs: a bounded number in memory, and the rest on disk."""
