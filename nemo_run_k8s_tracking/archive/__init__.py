"""What is kept of a job on this machine. docs/record.md has the format."""
