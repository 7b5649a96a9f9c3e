"""Reading and writing files, and messages to the user."""
