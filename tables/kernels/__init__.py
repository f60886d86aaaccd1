"""Array kernels that know nothing of tables: compiling, vector code, hashing, unique keys and 16-bit floats."""
