# Merely collecting that folder would enable the integrations in this process.
collect_ignore = ["enabled"]
