"""How files and their cells are written: tables, ids, numbers and times."""
