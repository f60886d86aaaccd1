"""Memory that processes share: mapped files, their locks and folders, and how much room is left."""
