"""Worker processes, and the memory that they share with their parent."""
