"""Import and export: transcripts into the log, and all that is stored into a file and back."""
