"""Other programs' files and webhook bodies, read into transcripts. No database.

`files` finds out what a file is, and `records` what each JSON record is. The other modules read one
format each, or hold what several need.
"""
