"""Routes, request bodies, middleware and the listening socket."""
