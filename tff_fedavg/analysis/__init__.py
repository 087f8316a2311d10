"""Pictures and tables of data and of runs."""
