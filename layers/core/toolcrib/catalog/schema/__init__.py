"""JSON Schema: bring any dialect to draft 2020-12, and repair it for Claude's API."""
