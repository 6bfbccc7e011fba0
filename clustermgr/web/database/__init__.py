"""Django's PostgreSQL backend, with what `web.queries` needs of a connection."""
