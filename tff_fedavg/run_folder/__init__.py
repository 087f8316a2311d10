"""Every format that a run stores. docs/run-folder.md lists the files."""
