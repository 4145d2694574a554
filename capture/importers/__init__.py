"""Makes a capture from what other tools printed. `merge.import_files` is the way in.

`files` reads each file, and cleans an `excerpt` of it into a `document`. The readers in `tools/` that it
lists fill in a `tool_run` each, and `devices` and `merge` join those. `unread` names the tools that have no
reader. Imports only schemas and, from topology, `classify`, `kernel`, `nccl_log` and `pci_rules`.
"""
