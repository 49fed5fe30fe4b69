# Its checks need a process of their own.
collect_ignore = ["enabled"]
