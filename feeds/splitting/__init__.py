"""Cutting files and tables into splits that trainers can read on their own."""
