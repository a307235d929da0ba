"""Import and export. An import reads a file as items, converts the items to records, and stores the records."""
