"""Steps and changes, their order, the records and the report."""
