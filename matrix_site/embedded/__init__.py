"""A real PostgreSQL in the data directory, for sites that name no DATABASE_URL."""
