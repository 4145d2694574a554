"""What both stages share: the capture format, and the reading of users' files.

`vocabulary` and `tables` declare the format, `read` and `write` move a `Capture` from and to its folder, and
`failures` says what in one went wrong. `input_files` turns any other file into text or typed records.
Imports nothing else of linkprobe.
"""
