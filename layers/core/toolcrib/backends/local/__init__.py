"""The ports on one machine: SQLite, files, threads and environment variables."""
