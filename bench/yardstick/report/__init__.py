"""What `publish.py` makes of a run: `run` reads it, `layout` reads tables.toml, `cells` judges each row, and `tables` and
`plots` show the result."""
