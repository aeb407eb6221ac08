"""The chat, which is all that a user's token reaches."""
