"""From options and job files to one complete, checked job."""
