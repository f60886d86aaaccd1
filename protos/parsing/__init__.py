"""Protobuf's text and binary forms, read with errors that name the place."""
