"""Small jobs that fill the cache of compiled code, and the process that runs them."""
