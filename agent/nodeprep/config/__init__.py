"""YAML with line numbers, field types, errors and the schema. Pure."""
