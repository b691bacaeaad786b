"""Read each format of slide. `table.open_file` chooses the reader."""
